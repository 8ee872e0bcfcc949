"""Running a compiled Triton kernel on the emulator."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from triton.backends.nvidia import driver as nvidia

from kernelgate.backends import builds, emulation, watch
from kernelgate.backends.triton import launches
from kernelgate.devices.ptx.launch import Launch, Region
from kernelgate.devices.ptx.program import Image, Program
from kernelgate.model.kernels import CompiledKernel

_FLOATS = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64}
_ALL_MEMORY = Region("memory", 1, 2**48)
_programs: dict[str, Program] = {}


def program_of(kernel: Any) -> Program:
    if kernel.hash not in _programs:
        root = watch.current.root
        image = Image(builds.machine(), kernel.asm["ptx"], lambda path: Path(path).is_relative_to(root), is_cuda=False)
        _programs[kernel.hash] = image.program(kernel.metadata.name)
    return _programs[kernel.hash]


def _passed(kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
    """As Triton's launcher passes an argument."""
    if isinstance(kind, tuple):
        for pair in zip(kind, value, strict=True):
            yield from _passed(*pair)
    elif kind.startswith("tensordesc"):
        yield from (("", part) for part in nvidia.make_tensordesc_arg(value, None))
    elif kind != "constexpr":
        yield kind, value


def _bytes(kind: str, value: Any, size: int) -> bytes:
    if kind in _FLOATS:
        return bytes(torch.tensor([value], dtype=_FLOATS[kind]).view(torch.uint8).tolist())
    return struct.pack("<Q", (value.data_ptr() if hasattr(value, "data_ptr") else int(value or 0)) % 2**64)[:size]


def run(kernel: Any, facts: CompiledKernel, given: dict[str, Any], grid: tuple[int, ...]) -> None:
    """`facts` are those of the kernel as it is compiled for the card, which `kernel` may not be."""
    now, program = watch.current, program_of(kernel)
    passed = [pair for name, kind in kernel.src.signature.items() for pair in _passed(kind, given[name])]
    passed += [("", None)] * (len(program.parameters) - len(passed))  # scratch memory, which it does not use
    arguments = [_bytes(*pair, len(place)) for pair, place in zip(passed, program.parameters, strict=True)]
    regions: dict[int, Region] = {}
    for name, tensor in launches.tensors(given).items():
        extent = now.extent_of(tensor)
        regions.setdefault(extent.start, Region(name, extent.start, len(extent), tensor.element_size()))
    if "tt.int_to_ptr" in kernel.asm["ttir"]:
        now.notes.add(f"{facts.name} makes pointers from integers, so its bounds were not checked")
        regions[0] = _ALL_MEMORY
    variables = [Region(name, *extent) for name, extent in program.variables.items()]
    block = program.function.threads("reqntid") or 32 * kernel.metadata.num_warps, 1, 1
    x, y, z, *_ = *grid, 1, 1
    launch = Launch(
        program, facts.name, (x, y, z), block, kernel.metadata.shared, arguments, [*regions.values(), *variables]
    )
    if launch.blocks:
        emulation.run(launch, facts, lambda path, line: (str(Path(path).relative_to(now.root)), line))
