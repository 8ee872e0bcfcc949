"""Getting C++ compiled, for the code that runs kernels without a GPU."""

import ctypes
import functools
import inspect
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from kernelgate.backends import watch
from kernelgate.devices.ptx import machine as native
from kernelgate.model.codes import Reason
from kernelgate.model.kernels import CompiledKernel
from kernelgate.protocol.builds import FOLDER, Build, BuildExtension, BuildLibrary, Built, PrecompileHeaders
from kernelgate.protocol.faults import Fault, FaultError


class CompilerError(Exception):
    pass


def here(build: Build | PrecompileHeaders) -> Built:
    """In this process."""
    from kernelgate.backends.cuda import stock_builds
    from kernelgate.backends.cuda.building import Building, precompile

    kernels: dict[str, CompiledKernel] = {}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, FOLDER)).mkdir()
        try:
            if isinstance(build, BuildExtension) and not build.emulated:
                path = stock_builds.library(build, folder)
            elif isinstance(build, BuildExtension):
                path, kernels = Building(build, folder).library()
            else:
                path = build_library(build, folder) if isinstance(build, BuildLibrary) else precompile(folder)
        except FaultError as error:
            return Built(fault=error.fault)
        except CompilerError as error:
            return Built(fault=Fault(kind=Reason.MISSING_PACKAGE, message=str(error)))
        return Built(library=np.fromfile(path, np.uint8), kernels=kernels)


request: Callable[[Build], Built] = here  # a sandbox asks the judge instead


def saved(built: Built, name: str) -> Path:
    assert built.library is not None
    path = Path(tempfile.mkdtemp(prefix="built-"), f"{name}.so")
    built.library.tofile(path)
    return path


def library(files: list[Path], flags: tuple[str, ...] = ("-O2",), *, with_torch: bool = False) -> Path:
    texts = {path.name: path.read_text() for path in files}
    built = request(BuildLibrary(files=texts, flags=list(flags), with_torch=with_torch))
    if built.fault is not None:
        watch.current.stop(FaultError.of(built.fault))
    return saved(built, "library")


@functools.cache
def machine() -> native.Machine:
    return native.Machine(library(sorted(native.SOURCES.iterdir()), native.FLAGS))


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "c++"))


@functools.cache
def torch_standard() -> str:
    """The flag for the C++ that this version of torch builds extensions as."""
    from torch.utils import cpp_extension

    return str(re.findall(r"-std=c\+\+\d+", inspect.getsource(cpp_extension._write_ninja_file_to_build_library))[0])


def torch_libraries(*names: str) -> list[str]:
    folder = Path(torch.__file__).with_name("lib")
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", *(f"-l{name}" for name in names)]


def run(command: list[str], folder: Path) -> str:
    """Returns what it prints."""
    try:
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    except OSError as error:
        raise CompilerError(str(error)) from None
    if done.returncode:
        raise CompilerError(done.stdout)
    return done.stdout


def lack_of_room(output: str) -> str | None:
    if "No space left on device" in output:
        return "building it needs more scratch disk than KERNELGATE_DISK_MB"
    is_starved = re.search(
        r"memory exhausted|[Oo]ut of memory|Cannot allocate memory|Killed|died due to signal", output
    )
    return is_starved and "its compiler was killed, or needs more than KERNELGATE_MEMORY_MB"


def build_library(build: BuildLibrary, folder: Path) -> Path:
    for name, text in build.files.items():
        (folder / name).write_text(text)
    flags = [*build.flags, *(name for name in build.files if name.endswith(".cpp"))]
    if build.with_torch:
        flags += [torch_standard(), f"-I{Path(torch.__file__).with_name('include')}", *torch_libraries("c10")]
    try:
        run([*compiler(), "-shared", "-fPIC", "-o", "library.so", *flags], folder)
    except CompilerError as error:
        why = lack_of_room(str(error)) or f"the emulator needs a C++ compiler that works: {str(error).strip()[:300]}"
        raise FaultError(Reason.MISSING_PACKAGE, why) from None
    return folder / "library.so"


def demangled(symbol: str) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    name = demangle(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    return name.decode() if name else symbol
