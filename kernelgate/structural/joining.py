"""One graph from those of several ranks. What a rank receives becomes the sender's own expression for it."""

import re

from kernelgate.structural.graph import BadGraphError, Graph, Node

_SENT = re.compile(r"sent \d+ \d+ by rank (\d+)")


def sent_label(number: int, part: int, rank: int) -> str:
    return f"sent {number} {part} by rank {rank}"


def on_every_rank(graph: Graph, ranks: int) -> Graph:
    """The reference's graph, as what each rank is due to return."""
    outputs = {f"{label} on rank {rank}": at for rank in range(ranks) for label, at in graph.outputs.items()}
    return graph.model_copy(update={"outputs": outputs})


def joined(graphs: list[Graph]) -> Graph:
    try:
        return _joined(graphs)
    except LookupError:
        raise BadGraphError("a rank's graph refers to something that is not there") from None


def _joined(graphs: list[Graph]) -> Graph:
    """Each rank goes on until it needs what another has yet to send, so steps stay in the order in which they ran."""
    nodes: list[Node] = []
    moved: list[list[int]] = [[] for _ in graphs]  # each rank's steps, by their new numbers
    while (done := sum(map(len, moved))) < sum(len(graph.nodes) for graph in graphs):
        for rank, graph in enumerate(graphs):
            arrays, places = (sum(len(getattr(each, name)) for each in graphs[:rank]) for name in ("arrays", "places"))
            for node in graph.nodes[len(moved[rank]) :]:
                if node.op == "input" and (found := _SENT.fullmatch(node.name)):
                    sender = int(found[1])
                    if (source := graphs[sender].outputs[node.name]) >= len(moved[sender]):
                        break
                    moved[rank].append(moved[sender][source])
                    continue
                inputs = tuple(moved[rank][source] for source in node.inputs)
                array, place = node.array + arrays * (node.array >= 0), node.place + places * (node.place >= 0)
                moved[rank].append(len(nodes))
                nodes.append(node._replace(inputs=inputs, array=array, place=place))
        if sum(map(len, moved)) == done:
            raise BadGraphError("the ranks' graphs wait for each other")
    outputs = {
        f"{label} on rank {rank}": moved[rank][at]
        for rank, graph in enumerate(graphs)
        for label, at in graph.outputs.items()
        if not _SENT.fullmatch(label)
    }
    return Graph.model_construct(
        nodes=nodes,
        arrays=[array for graph in graphs for array in graph.arrays],
        places=[place for graph in graphs for place in graph.places],
        outputs=outputs,
        unknown_ops=sorted({name for graph in graphs for name in graph.unknown_ops}),
        has_float64=graphs[0].has_float64,
    )
