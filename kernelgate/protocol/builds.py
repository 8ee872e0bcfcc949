"""Code to compile. A sandbox asks the judge, which has it built in another sandbox, and keeps the result by content."""

from typing import Annotated

import numpy as np
from pydantic import StringConstraints

from kernelgate.model.kernels import CompiledKernel
from kernelgate.protocol.faults import Fault
from kernelgate.protocol.message import Message, Request

MOST_SOURCE_BYTES = 16 * 2**20
FOLDER = "kernelgate-build"  # in which the files are written


class Built(Message):
    library: np.ndarray | None = None  # its bytes
    kernels: dict[str, CompiledKernel] = {}  # by symbol
    fault: Fault | None = None


class BuildLibrary(Request[Built]):
    """A part of kernelgate itself."""

    files: dict[str, str]
    flags: list[str]
    with_torch: bool


class BuildExtension(Request[Built]):
    name: Annotated[str, StringConstraints(max_length=200)]
    files: dict[str, str]  # by relative path
    sources: list[str]
    flags: list[str]
    cuda_flags: list[str]
    link_flags: list[str]
    arch: int
    emulated: bool = True  # or else it is built by torch's own rules
    with_cuda: bool | None = None
    precompiled: str | None = None  # set by the judge: a header that has bindings.h compiled beside it


class PrecompileHeaders(Request[Built]):
    pass


Build = BuildLibrary | BuildExtension
