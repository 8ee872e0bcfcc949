"""Saving a failing case's inputs, so that it can be debugged without kernelgate."""

import json
from pathlib import Path

import safetensors.numpy

from kernelgate.protocol.calls import Call
from kernelgate.protocol.labels import upstream_label
from kernelgate.report import Case


def save_inputs(call: Call, case: Case, folder: Path, stem: str) -> str:
    """A note for the report. safetensors holds contiguous values, so the layouts go into its metadata."""
    operands = call.operands | {upstream_label(name): operand for name, operand in call.upstream.items()}
    layouts = {name: operand.model_dump(exclude={"values"}) for name, operand in operands.items()}
    metadata = {"case": case.model_dump_json(), "arguments": json.dumps(call.arguments), "layouts": json.dumps(layouts)}
    earlier = {
        f"call {at}: {name}": array for at, each in enumerate(call.earlier) for name, array in each.arrays().items()
    }
    path = folder / f"{stem}-{case.seed:012x}.safetensors"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        safetensors.numpy.save_file(call.arrays() | earlier, path, metadata)
    except (OSError, safetensors.SafetensorError) as error:
        return f"the failing inputs could not be saved: {error}"
    return f"the failing inputs are in {path}"
