"""Solutions that export their functions through TVM's foreign function interface, FlashInfer-Bench's default."""

import ctypes
import importlib
import importlib.metadata
import types
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils import cpp_extension, dlpack

from kernelgate import devices
from kernelgate.formats.peers.documents import Solution
from kernelgate.model.codes import Reason
from kernelgate.protocol.faults import FaultError

PACKAGE = "apache-tvm-ffi"
_DLPACK_CUDA = 2
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def build(root: Path, sources: list[str], solution: Solution) -> types.ModuleType:
    if not list(importlib.metadata.distributions(name=PACKAGE)):
        raise FaultError(Reason.MISSING_PACKAGE, f"it uses the binding tvm-ffi, and {PACKAGE} is not installed")
    ffi, is_pretending = importlib.import_module("tvm_ffi"), devices.current().pretends_to_be is not None
    if is_pretending and not solution.spec.destination_passing_style:
        raise FaultError(Reason.NEEDS_GPU, "it needs a GPU: the stand-in for one cannot allocate tensors for tvm-ffi")
    libraries = [ffi.libinfo.find_libtvm_ffi(), *["-lcublas"] * any(path.endswith(".cu") for path in sources)]
    headers = [str(root), *ffi.libinfo.include_paths()]
    options: dict[str, Any] = {"extra_ldflags": libraries, "extra_include_paths": headers, "is_python_module": False}
    library = ffi.load_module(str(cpp_extension.load("solution", sources, ["-O2"], ["-O2"], **options)))

    def as_on_the_card(value: Any) -> Any:
        if not (is_pretending and isinstance(value, Tensor)):
            return value
        capsule = dlpack.to_dlpack(value)
        device_type = _address_in(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)  # it follows the data
        ctypes.c_int32.from_address(device_type).value = _DLPACK_CUDA
        return ffi.from_dlpack(capsule)

    module, name = types.ModuleType("solution"), solution.spec.entry_point.partition("::")[2]
    if library.implements_function(name):
        function = library[name]
        setattr(module, name, lambda *args, library=library: function(*map(as_on_the_card, args)))
    return module
