"""The outline of a registered problem, with what a peer's YAML and JSON files say of its sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kernelgate.formats.catalog import DEFINITION, GPU_MODE, recognise
from kernelgate.formats.outline import Outline, outline
from kernelgate.formats.peers import documents
from kernelgate.formats.peers.documents import DEFINITION_FILE, TASK_FILE, WORKLOAD_FILE
from kernelgate.formats.source import REFERENCE_FILE, Source
from kernelgate.model.errors import BadFileError

_MOST_ROWS, _MOST_POINTS, _MOST_CHARS = 64, 12, 300


def outline_of(source: Source) -> Outline:
    try:
        describe = {GPU_MODE: _of_task, DEFINITION: _of_definition}.get(recognise(source.files))
        found = describe(source) if describe else None
    except BadFileError:  # a reference of our own that keeps an unrelated file of that name
        found = None
    found = found or outline(source.name, source.files[REFERENCE_FILE])
    sizing = source.sizing
    changes = [("--set", f"{name}={text}") for name, text in sizing.set.items()]
    changes += [("--reduce-sizes", "sizes that are too large are reduced")] if sizing.reduce_sizes else []
    return replace(found, domain=found.domain[:_MOST_ROWS], settings=changes)


def _of_task(source: Source) -> Outline:
    task = documents.read_task(source.files[TASK_FILE])
    found = outline(source.name, source.files[REFERENCE_FILE], GPU_MODE)
    return replace(found, tests=_points(task.tests))


def _of_definition(source: Source) -> Outline | None:
    if WORKLOAD_FILE not in source.files:
        return None
    document = documents.read_json(source.files[DEFINITION_FILE], DEFINITION_FILE)
    definition = documents.checked(documents.Definition, document, DEFINITION_FILE)
    rows = [(name, _tensor(kind)) for name, kind in definition.inputs.items()]
    rows += [("returns", f"{name}: {_tensor(kind)}") for name, kind in definition.outputs.items()]
    rows += [(name, str(axis.expression or axis.value)) for name, axis in definition.axes.items() if axis.type != "var"]
    workloads = documents.read_workloads(source.files[WORKLOAD_FILE])
    return replace(
        outline(source.name, source.files[REFERENCE_FILE], DEFINITION),
        domain=[(_cut(name), _cut(text)) for name, text in rows],
        tests=_points([workload.axes for workload in workloads]),
    )


def _tensor(kind: documents.TensorType) -> str:
    return kind.dtype if kind.shape is None else f"{kind.dtype} [{', '.join(map(str, kind.shape))}]"


def _points(points: Sequence[Mapping[str, object]]) -> list[str]:
    shown = [_cut(" ".join(f"{name}={value}" for name, value in point.items())) for point in points[:_MOST_POINTS]]
    return [*shown, f"and {len(points) - _MOST_POINTS} more"] if points[_MOST_POINTS:] else shown


def _cut(text: str) -> str:
    return text.encode(errors="replace").decode()[:_MOST_CHARS]
