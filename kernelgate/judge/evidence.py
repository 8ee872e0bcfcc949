"""Saving a failing case's inputs, so that it can be debugged without kernelgate."""

import json
from pathlib import Path

import safetensors.numpy

from kernelgate.judge.candidate import Candidate
from kernelgate.judge.results import Result
from kernelgate.model.report import Case
from kernelgate.protocol.calls import Call
from kernelgate.protocol.handles import as_array


def save_inputs(candidate: Candidate, so_far: Result) -> Result:
    folder, case = candidate.options.save_inputs, so_far.finding.case if so_far.finding else None
    if folder is None or case is None:
        return Result()
    reference, style = candidate.reference, candidate.trials.style
    calls = [reference.comparer.lend(reference.call(each, style), to_host=True) for each in case.sequence]
    return Result(notes=[_write(calls, case, folder, Path(candidate.source.name).stem)])


def _write(calls: list[Call], case: Case, folder: Path, stem: str) -> str:
    """A note for the report. safetensors holds contiguous values, so the layouts go into its metadata."""
    call = calls[len(case.earlier)]
    layouts = {name: operand.model_dump(exclude={"values", "window"}) for name, operand in call.placed.items()}
    metadata = {"case": case.model_dump_json(), "arguments": json.dumps(call.arguments), "layouts": json.dumps(layouts)}
    earlier = {
        f"call {at}: {name}": array
        for at, each in enumerate(calls)
        if each is not call
        for name, array in each.tensors().items()
    }
    path = folder / f"{stem}-{case.seed:012x}.safetensors"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        safetensors.numpy.save_file(
            {name: as_array(values) for name, values in (call.tensors() | earlier).items()}, path, metadata
        )
    except (OSError, safetensors.SafetensorError) as error:
        return f"the failing inputs could not be saved: {error}"
    return f"the failing inputs are in {path}"
