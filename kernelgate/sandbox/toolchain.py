"""What a sandbox needs to build code: the variables that say where compilers and headers are, and those folders."""

import os
import shutil
import site
import sysconfig
from pathlib import Path

_PROGRAMS = ("CC", "CXX", *(f"TRITON_{tool}_PATH" for tool in ("PTXAS", "PTXAS_BLACKWELL", "CUOBJDUMP", "NVDISASM")))
_FOLDER_LISTS = (
    *("CUDA_HOME", "CUDA_PATH", "CUTLASS_DIR", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"),
    *("LD_LIBRARY_PATH", "TRITON_CUDACRT_PATH", "TRITON_CUDART_PATH", "TRITON_LIBCUDA_PATH", "TRITON_CUPTI_PATH"),
)
VARIABLES = (*_PROGRAMS, *_FOLDER_LISTS, "TORCH_CUDA_ARCH_LIST")
CUTLASS_DIR = "/usr/local/cutlass"  # unless the variable of that name says otherwise
_COMPILERS = ("c++", "gcc", "nvcc")
# Beside a compiler's bin/. Its prefix as a whole may be a home folder.
_BESIDE_PROGRAMS = ("bin", "lib", "lib64", "libexec", "include", "nvvm", "targets", "*-linux-gnu")


def search_path() -> str:
    """Compilers that the judge's own PATH leads to come last."""
    cuda = [os.environ.get("CUDA_HOME", "/usr/local/cuda"), "/usr/local/nvidia"]
    usual = [sysconfig.get_path("scripts"), *(f"{folder}/bin" for folder in (*cuda, "/usr/local", "/usr", ""))]
    named = (shutil.which(name) for name in (*_COMPILERS, *_named_programs()))
    return ":".join(dict.fromkeys([*usual, *(str(Path(path).absolute().parent) for path in named if path)]))


def nvcc() -> Path | None:
    """The one that is installed, or else that of the `cuda` extra."""
    packaged = (path for folder in site.getsitepackages() for path in Path(folder).glob("nvidia/cu*/bin/nvcc"))
    return Path(found) if (found := shutil.which("nvcc", path=search_path())) else max(packaged, default=None)


def compilers() -> list[str]:
    return [os.environ.get("CXX", "c++").split()[-1], str(nvcc())]


def folders() -> list[str]:
    found = [Path(part) for name in _FOLDER_LISTS for part in os.environ.get(name, "").split(":")]
    found += [Path(CUTLASS_DIR)]
    for name in (*_COMPILERS, *_named_programs()):
        if program := shutil.which(name, path=search_path()):
            for path in {Path(program).absolute(), Path(program).resolve()}:
                is_installed = path.parent.name == "bin"
                found += [
                    path,
                    *(part for name in _BESIDE_PROGRAMS if is_installed for part in path.parents[1].glob(name)),
                ]
    private = [Path.home(), Path.cwd()]  # a stray entry such as "." must not open these
    return sorted({str(path) for path in found if path.is_absolute() and not _holds_any(path, private)})


def _holds_any(folder: Path, others: list[Path]) -> bool:
    return any(other.is_relative_to(folder.resolve()) for other in others)


def _named_programs() -> list[str]:
    return [word for name in _PROGRAMS for word in os.environ.get(name, "").split() if not word.startswith("-")]
