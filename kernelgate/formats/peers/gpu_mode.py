"""GPU MODE: a task.yml with tests and benchmarks, and `generate_input`, `ref_kernel` and `check_implementation`."""

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from kernelgate.aten import nesting
from kernelgate.aten.dtypes import dtype_name
from kernelgate.aten.nesting import parameter_names
from kernelgate.formats import reference as own
from kernelgate.formats.loading import user_code
from kernelgate.formats.peers import documents
from kernelgate.formats.peers.entries import with_output_dtype
from kernelgate.formats.peers.listing import Listing, Point, Reading, structured
from kernelgate.formats.peers.probing import Prober
from kernelgate.formats.reference import Reference
from kernelgate.model.report import Peer
from kernelgate.protocol.spec import Calling

SEEDS = 100_000  # some problems compute with the seed, and theirs are no larger


def read(reading: Reading) -> Reference:
    task = documents.read_task((reading.root / documents.TASK_FILE).read_bytes())
    own.require(not task.multi_gpu, "it needs several GPUs, and a job has one device")
    own.require(task.tests or task.benchmarks, f"{documents.TASK_FILE} lists no tests and no benchmarks")
    names = reading.import_problem(needs=("generate_input", "ref_kernel", "check_implementation"))
    ref_kernel, checker = names["ref_kernel"], names["check_implementation"]
    (argument,) = parameter_names(ref_kernel, 1, False)
    is_seeded = any("seed" in case for case in (*task.tests, *task.benchmarks))
    tests, benchmarks = ([_without_seed(case) for case in group] for group in (task.tests, task.benchmarks))
    reading.require_known(key for point in (*tests, *benchmarks) for key in point)

    def generate(point: Point) -> Any:
        return names["generate_input"](**point, **({"seed": int(torch.randint(SEEDS, ()))} if is_seeded else {}))

    def probing(prober: Prober, point: Point) -> None:
        prober.note_inputs({argument: (data := generate(point))})
        prober.compute(ref_kernel, data)

    listing = Listing(reading, Peer(format="GPU MODE", rule="check_implementation"), probing, tests, benchmarks)
    listing.resize(preferred=())
    origins = listing.origins()
    buffers = [path for path, origin in origins.items() if origin == "empty"]

    def make_inputs(point: Point) -> tuple[Any]:
        for path, leaf in nesting.leaves(data := generate(point), argument):
            if path in buffers:  # what torch.empty leaves is different each time, and may look like a result
                leaf.fill_(float("nan") if leaf.is_floating_point() else 1 if leaf.dtype == torch.bool else 111)
        return (data,)

    with user_code(reading.root, "the problem"):
        (data,) = make_inputs(listing.points[0])
        output = ref_kernel(data)
        dtype = _buffer_dtype(output, [leaf for path, leaf in nesting.leaves(data, argument) if path in buffers])
        is_unique = _calls(ref_kernel, lambda: checker(data, output))
    as_ours = {
        "reference": with_output_dtype(ref_kernel, dtype),
        "make_inputs": make_inputs,
        "FIXED_VALUES": structured(origins) if is_unique else [argument],
        "MAY_OVERWRITE": buffers,
    }
    if not is_unique:
        as_ours["check"] = lambda inputs, output: _assert_silent(_complaint(checker(inputs[0], output)))
        listing.notes.append("check_implementation decides, on the problem's own values: it never calls ref_kernel")
    listing.notes += [f"the output is compared as {dtype}, like the buffer that is passed for it"] if dtype else []
    calling = Calling(format="GPU MODE", modules=reading.modules(), output_dtype=dtype)
    return listing.build(as_ours, calling, lambda _, inputs, __, actual: _complaint(checker(inputs[0], actual)))


def _without_seed(case: Point) -> Point:
    return {key: value for key, value in case.items() if key != "seed"}


def _buffer_dtype(output: Any, buffers: list[Tensor]) -> str | None:
    """A reference may keep more digits than the output's buffer holds, and checkers do not look at dtypes."""
    if not (isinstance(output, Tensor) and output.is_floating_point()):
        return None
    alike = [buffer for buffer in buffers if buffer.shape == output.shape and buffer.is_floating_point()]
    return dtype_name(alike[0].dtype) if len(alike) == 1 and alike[0].dtype != output.dtype else None


def _calls(function: Callable[..., Any], action: Callable[[], object]) -> bool:
    """A checker that does not consult the reference judges by properties, as it must where answers are not unique."""
    code, seen = getattr(inspect.unwrap(function), "__code__", None), []

    def watch(frame: FrameType, event: str, _: object) -> None:
        if frame.f_code is code:
            seen.append(event)

    sys.setprofile(watch)
    try:
        action()
    finally:
        sys.setprofile(None)
    return bool(seen) or code is None


def _complaint(answer: Any) -> str | None:
    """Older problems answer with a message alone, and an empty one is a pass."""
    if isinstance(answer, tuple | list) and len(answer) == 2:
        return None if answer[0] else str(answer[1]) or "it refuses the output"
    if isinstance(answer, bool):
        return None if answer else "it refuses the output"
    return str(answer) if answer else None


def _assert_silent(complaint: str | None) -> None:
    if complaint is not None:
        raise AssertionError(complaint)
