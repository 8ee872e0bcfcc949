"""The guest that compiles. Each build gets a new one, so what it returns depends on its request alone."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from kernelgate.backends import builds
from kernelgate.model.codes import Reason
from kernelgate.model.kernels import CompiledKernel
from kernelgate.protocol.builds import FOLDER, BuildExtension, BuildLibrary, Built, PrecompileHeaders
from kernelgate.protocol.faults import FaultError
from kernelgate.sandbox.channel import Channel


def build(step: Callable[[Path], tuple[Path, dict[str, CompiledKernel]]], scratch: Path) -> Built:
    (folder := scratch / FOLDER).mkdir()
    try:
        library, kernels = step(folder)
    except FaultError as error:
        return Built(fault=error.fault)
    except builds.CompilerError as error:
        return Built(fault=FaultError(Reason.MISSING_PACKAGE, str(error)).fault)
    return Built(library=np.fromfile(library, np.uint8), kernels=kernels)


class BuilderGuest:
    def __init__(self, root: Path, channel: Channel) -> None:
        pass

    def library(self, request: BuildLibrary) -> Built:
        return build(lambda folder: (builds.build_library(request, folder), {}), Path.cwd())

    def extension(self, request: BuildExtension) -> Built:
        from kernelgate.backends.cuda.building import Building

        return build(lambda folder: Building(request, folder, request.precompiled).library(), Path.cwd())

    def headers(self, request: PrecompileHeaders) -> Built:
        from kernelgate.backends.cuda.building import precompile

        return build(lambda folder: (precompile(folder), {}), Path.cwd())
