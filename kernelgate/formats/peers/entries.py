"""The peers' ways of calling a kernel, each turned into a function that returns its results."""

import functools
import inspect
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.backends import watch
from kernelgate.formats.importing import Importer
from kernelgate.formats.peers.documents import CompileOptions, Solution
from kernelgate.formats.sizing import literal
from kernelgate.formats.source import REFERENCE_FILE, Source
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.spec import Calling
from kernelgate.sandbox.toolchain import CUTLASS_DIR

Function = Callable[..., Any]
_SOL_FLAGS = {"cuda_cflags": ["-O3", "--use_fast_math"], "ld_flags": ["-lcuda"]}
_COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")


def provide_problem(calling: Calling) -> dict[str, Any]:
    """Make the problem's files importable, as its own harness does. Returns the names that a submission starts with."""
    if not calling.modules:
        return {}
    folder, importer = Path(tempfile.mkdtemp(prefix="problem-")), Importer()
    Source("problem", {path: text.encode() for path, text in calling.modules.items()}).write_to(folder)
    if calling.format != "KernelBench":
        importer.search([folder])
        return {}
    values = {name: literal(size.used) for name, size in calling.sizes.items()}
    names = vars(importer.import_file(folder / REFERENCE_FILE, "problem", values))
    return {name: value for name, value in names.items() if not name.startswith("_") and name != "ModelNew"}


def resized_copy(calling: Calling, name: str, value: Any) -> Any:
    """A submission often repeats the problem's sizes. A global of the same name and another value is its own."""
    size = calling.sizes[name]
    return literal(size.used) if repr(value) == size.original else value


def with_output_dtype(function: Function, dtype: str | None) -> Function:
    if dtype is None:
        return function

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        output = function(*args)
        return output.to(getattr(torch, dtype)) if isinstance(output, Tensor) and output.is_floating_point() else output

    return call


def returning(function: Function, outputs: dict[str, str], *, cast: bool = False, optional: int = 0) -> Function:
    """A definition's outputs may come by name, in order or as Python numbers. This gives one tensor, or a tuple."""

    def as_due(value: Any, dtype: str, device: torch.device | None) -> Any:
        if isinstance(value, bool | int | float):
            return torch.tensor(value, dtype=getattr(torch, dtype), device=device)
        return value.to(getattr(torch, dtype)) if cast and isinstance(value, Tensor) else value

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        result = function(*args)
        if isinstance(result, dict) and result.keys() >= outputs.keys():
            result = [result[name] for name in outputs]
        values = result if isinstance(result, tuple | list) else [result]
        if not len(outputs) - optional <= len(values) <= len(outputs):
            return result
        values = [as_due(*pair, _device_of(args)) for pair in zip(values, outputs.values(), strict=False)]
        return values[0] if len(outputs) == 1 else tuple(values)

    return call


def signature_of(shapes: Iterable[Sequence[int]]) -> str:
    return repr([list(shape) for shape in shapes])


def _device_of(args: Iterable[Any]) -> torch.device | None:
    return next((arg.device for arg in args if isinstance(arg, Tensor)), None)


class WithDestinations:
    """Calls a function that fills its last arguments. A timed call is given them ready, as in its harness."""

    def __init__(self, function: Function, calling: Calling) -> None:
        self._function, self._calling = function, calling

    def allocate(self, *args: Any) -> list[Tensor]:
        calling, device = self._calling, _device_of(args)
        shapes = calling.destinations[signature_of(arg.shape for arg in args if isinstance(arg, Tensor))]
        # SOL-ExecBench clears its destinations, so its solutions may add to them.
        make: Function = torch.zeros if calling.format == "SOL-ExecBench" else torch.empty
        pairs = zip(shapes, calling.outputs.values(), strict=True)
        return [make(shape, dtype=getattr(torch, dtype), device=device) for shape, dtype in pairs]

    def __call__(self, *args: Any, destinations: list[Tensor] | None = None) -> Any:
        outputs = destinations or self.allocate(*args)
        result = self._function(*args, *outputs)
        if isinstance(result, Tensor) and not any(result.is_set_to(output) for output in outputs):
            watch.current.notes.add("what it returns is ignored: its results belong in its last arguments")
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def adapted(function: Function, name: str, calling: Calling, solution: Solution | None) -> Function:
    if not calling.outputs:
        return with_output_dtype(function, calling.output_dtype)
    counts = calling.inputs, calling.inputs + len(calling.outputs)
    returns, fills = (_accepts(function, count) for count in counts)
    has_destinations = (
        solution.spec.destination_passing_style if solution else not returns or _names_outputs(function, calling)
    )
    if not (fills if has_destinations else returns):
        takes = f"`{name}` does not take {counts[has_destinations]} arguments: {calling.inputs} for the inputs"
        takes += f" and {len(calling.outputs)} for the outputs" if has_destinations else ""
        hint = f"; set destination_passing_style to {str(not has_destinations).lower()}" if returns or fills else ""
        raise FaultError(FindingKind.NO_ENTRY_POINT, takes + hint)
    if has_destinations:
        return WithDestinations(function, calling)
    return returning(function, calling.outputs, optional=len(calling.optional))


def _names_outputs(function: Function, calling: Calling) -> bool:
    """Whether the parameters after the inputs are optional destinations, as in `run(x, output=None)`."""
    try:
        names = list(inspect.signature(function).parameters)[calling.inputs :]
    except ValueError:
        return False
    return names[: len(calling.outputs)] == list(calling.outputs)


def _accepts(function: Function, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # compiled code has no signature
        pass
    return True


def build(root: Path, solution: Solution, calling: Calling) -> ModuleType:
    """A solution in C++ or CUDA."""
    from torch.utils import cpp_extension

    from kernelgate.formats.peers import tvm_binding

    sources = [str(root / source.path) for source in solution.sources if source.path.endswith(_COMPILED)]
    binding = solution.spec.binding or ("tvm-ffi" if calling.format == "FlashInfer-Bench" else "torch")
    if binding == "tvm-ffi":
        return tvm_binding.build(root, sources, solution)
    if binding != "torch":
        message = f"it uses the binding {binding[:40]}, and kernelgate builds only torch's and TVM's"
        raise FaultError(Reason.MISSING_PACKAGE, message)
    flags, headers = solution.spec.compile_options or CompileOptions(), [str(root)]
    if calling.format == "SOL-ExecBench":
        cutlass = os.environ.get("CUTLASS_DIR", CUTLASS_DIR)
        headers += [f"{cutlass}/include", f"{cutlass}/tools/util/include"]
        defaults = _SOL_FLAGS if devices.current().is_gpu else {}  # there is no driver to link to without one
        flags = CompileOptions(**defaults | flags.model_dump(exclude_unset=True))
    stubs = [f"-L{cpp_extension.CUDA_HOME}/lib64/stubs"] if "-lcuda" in flags.ld_flags else []
    options: dict[str, Any] = {"extra_ldflags": [*flags.ld_flags, *stubs], "extra_include_paths": headers}
    module: ModuleType = cpp_extension.load("solution", sources, flags.cflags, flags.cuda_cflags, **options)
    return module
