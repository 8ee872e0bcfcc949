"""Proving a fusion's body equal to its declared reference, at every call that the step made."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from kernelgate.judge import witness
from kernelgate.judge.capturing import RaisedWhenTraced
from kernelgate.judge.endings import Undecided
from kernelgate.judge.graph_check import GraphCheck
from kernelgate.judge.tally import Tally
from kernelgate.model.fusions import DECLARE
from kernelgate.model.report import Fusion, Progress
from kernelgate.protocol.calls import Site
from kernelgate.protocol.replies import Instruction
from kernelgate.structural.divergence import find_parting
from kernelgate.structural.graph import BadGraphError, CaptureFusion, TooLargeError
from kernelgate.structural.identity import compare_graphs

NODE_BUDGET = 100_000  # for each fusion


class _NotProved(Exception):
    def __init__(self, why: str, constants: list[float] | None = None) -> None:
        super().__init__(why)
        self.constants = constants or []


@dataclass
class FusionProof:
    graphs: GraphCheck
    tally: Tally
    progress: Callable[[Progress], None]

    def run(self, fusions: list[Fusion]) -> dict[str, list[str]]:
        """Marks those that are proved. For the others, returns the values at which to test them too."""
        suspects = {}
        for index, fusion in enumerate(fusions):
            self.progress(Progress(stage="proving fusions", done=index, total=len(fusions)))
            if sites := [site for site in self.graphs.sites if site.fusion == index]:
                try:
                    fusion.cases_checked, fusion.proved = self._prove(sites), True
                except _NotProved as failure:
                    fusion.why_not_proved = str(failure)
                    suspects[fusion.name] = witness.near(failure.constants) if failure.constants else []
        return suspects

    def _prove(self, sites: list[Site]) -> int:
        if self.graphs.ours.ranks:
            raise _NotProved("it runs on ranks")
        traced, nodes = set[Instruction](), 0
        distinct = list({_form(site): site for site in sites}.values())
        for at, site in enumerate(distinct):
            for config in range(max(self.tally.configs, 1)) if at == 0 else [at]:
                with contextlib.suppress(_Declined):
                    nodes += self._compare(site, 2 * config, traced)
            if nodes > NODE_BUDGET:
                raise _NotProved(f"its graphs at {len(distinct)} calls have over {NODE_BUDGET} steps")
        entered = {(each.file, each.function) for each in traced}
        for ran in (each._replace(in_fusion=False) for each in self.tally.instructions):
            if (ran.file, ran.function) in entered and ran not in traced and ran not in self.graphs.traced:
                raise _NotProved(f"{ran.file}:{ran.line} ran code that no graph holds")
        if not nodes:
            raise _NotProved("it declines every call")
        return len(distinct)

    def _compare(self, site: Site, turn: int, traced: set[Instruction]) -> int:
        try:
            theirs, ours = (
                self.graphs.ours.ask(CaptureFusion(site=site, body=body, turn=turn)) for body in (False, True)
            )
            identity = compare_graphs(theirs.graph, ours.graph, self.graphs.rng)
        except (TooLargeError, BadGraphError) as error:
            raise _NotProved(str(error) or "its graph is too large") from None
        except Undecided as why:
            if isinstance(why, RaisedWhenTraced) and site.rearranged:
                raise _Declined from None
            raise _NotProved(str(why).partition("as a graph: ")[2].replace(f"; {DECLARE}", "")) from None
        if identity.faults:
            parting = find_parting(identity)
            lines = "".join(f", from {place} on" for place in parting.divergence.submission[:1])
            raise _NotProved(parting.divergence.message + lines, parting.constants)
        if identity.undefined or ours.graph.outputs.keys() != theirs.graph.outputs.keys():
            raise _NotProved("its reference leaves a result undefined, or has other results")
        traced.update(ours.instructions)
        return len(theirs.graph.nodes) + len(ours.graph.nodes)


class _Declined(Exception):
    """A fusion may raise on strided inputs."""


def _form(site: Site) -> object:
    """All that its graphs depend on."""
    forms = [
        (each.values.shape, each.values.dtype, each.strides, each.requires_grad) for each in site.operands.values()
    ]
    return repr((site.arguments, forms, site.integers))
