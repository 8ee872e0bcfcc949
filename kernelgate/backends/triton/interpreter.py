"""Triton's interpreter, corrected: our own launcher, and a self-test of the patches that it rests on."""

import contextlib
import dataclasses
import functools
import itertools
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle, interpreter_builder, interpreter_semantic
from triton.runtime.jit import JITFunction, _normalize_ty

from kernelgate.backends import watch
from kernelgate.backends.triton import arithmetic, autotune, driver, launches, libdevice, memoized, memory, syntax
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.protocol.faults import FaultError, source_line

_stock_argument = interpreter._implicit_cvt
_self_test_failure: str | None = None


def _count(handle: Any) -> None:
    now = watch.current
    now.work += 1 + (handle.data.size >> 11)
    if now.work > now.checkpoint:
        now.check_in()


def _argument(value: Any, annotation: str | None) -> Any:
    """Scalars become typed values, as they do on a GPU."""
    if isinstance(value, bool | float):
        dtype = tl.int1 if isinstance(value, bool) else tl.float64 if annotation == "fp64" else tl.float32
        return tl.tensor(getattr(interpreter_builder, f"get_{dtype.name}")(value), dtype)
    if isinstance(value, int) and annotation == "i64":
        return interpreter_semantic.scalar_constant(value, tl.int64)
    return _stock_argument(value)


def _launch(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> driver.Loaded:
    bound = self.signature.bind(*args, **{key: value for key, value in kwargs.items() if key in self.arg_names})
    bound.apply_defaults()
    for hook in self.pre_run_hooks:
        hook(*args, **kwargs)
    if not warmup:
        run_programs(self, bound.arguments, grid)
    fixed = {each.name: bound.arguments[each.name] for each in self.params if each.is_constexpr}

    def again(grid: Any, values: tuple[Any, ...]) -> None:
        run_programs(self, dict(zip(self.arg_names, values, strict=True)) | fixed, grid)

    return driver.Loaded(self.fn.__name__, kwargs, again)


def _body(kernel: Any) -> Any:
    if "interpreted" not in vars(kernel):
        kernel.interpreted = interpreter.FunctionRewriter(kernel.fn).rewrite_ast()
    return kernel.interpreted


def run_programs(self: Any, given: dict[str, Any], grid: Any) -> None:
    now, kernel = watch.current, self.fn.__name__
    if _self_test_failure is not None:
        message = f"Triton {triton.__version__} is not supported: {_self_test_failure}"
        now.stop(FaultError(Reason.NOT_INTERPRETABLE, message))
    annotations = {name: _normalize_ty(annotation) for name, annotation in self.fn.__annotations__.items()}
    constants = {name: value for name, value in given.items() if annotations.get(name) == "constexpr"}
    sizes, tensors = launches.admitted(kernel, grid, given, constants), launches.tensors(given)
    memory.checker = checker = memory.Checker(now, kernel, tensors, sizes)
    with _faults_inside(kernel), np.errstate(all="ignore"):
        arguments = {
            name: _argument(value, annotations.get(name)) for name, value in given.items() if name not in constants
        }
        _run_programs(_body(self), arguments | constants, sizes, checker)
    checker.finish()


def _run_programs(body: Any, arguments: dict[str, Any], sizes: tuple[int, ...], checker: memory.Checker) -> None:
    now, sizes = watch.current, sizes + (1,) * (3 - len(sizes))
    before = now.work
    now.check_in()
    now.stop_if_over(before + checker.last_program)
    interpreter_builder.set_grid_dim(*sizes)
    for checker.program, index in enumerate(itertools.product(*map(range, sizes)), 1):
        interpreter_builder.set_grid_idx(*index)
        body(**arguments)
        now.stop_if_over(before + (now.work - before) * checker.last_program / checker.program)


@contextlib.contextmanager
def _faults_inside(kernel: str) -> Iterator[None]:
    """An exception in a kernel may be the interpreter's fault. The judge asks the real compiler whose it is."""
    try:
        yield
    except CompileTimeAssertionFailure:
        raise
    except Exception as error:
        message = f"Triton's interpreter cannot run {kernel}: {type(error).__name__}: {error}"
        watch.current.stop(FaultError(Reason.NOT_INTERPRETABLE, message, *source_line(error, watch.current.root)))


def _require_aligned(descriptor: Any) -> None:
    """A GPU checks none of this, and copies other bytes than were meant."""
    size = descriptor.base.dtype.element_ty.primitive_bitwidth // 8
    *outer, last = (stride.data.item() for stride in descriptor.strides)
    faults = ["its first element is not at a multiple of 16 bytes"] if descriptor.base.data.item() % 16 else []
    faults += [f"a stride of {stride * size} bytes is not a multiple of 16" for stride in outer if stride * size % 16]
    faults += [f"its last stride is {last}, and must be 1"] if last != 1 else []
    for fault in faults:
        watch.current.stop(watch.current.fault_here(FindingKind.MISALIGNED, f"in a tensor descriptor, {fault}"))


def _static_assert(condition: Any, msg: str = "") -> None:
    if not condition:
        raise CompileTimeAssertionFailure(None, None, f"tl.static_assert failed: {msg}")


@functools.cache
def install() -> None:
    """For the rest of the process."""
    global _self_test_failure
    try:
        _patch()
        _self_test()
    except (Exception, watch.Stop) as error:
        _self_test_failure = f"the self-test of its interpreter raised {watch.current.fault or error!r}"
    launches.replace("JITFunction", torch.compiler.disable(_launch))  # it would trace the interpreter itself


def _builtin(member: Any) -> Any:
    """A structural check follows uploaded code with `settrace`, which would double the interpreter's time."""

    def call(*args: Any, _semantic: object = None, **kwargs: Any) -> Any:
        if (tracer := sys.gettrace()) is None:
            return member(*args, **kwargs, _semantic=interpreter_semantic)
        sys.settrace(None)
        try:
            return member(*args, **kwargs, _semantic=interpreter_semantic)
        finally:
            sys.settrace(tracer)

    return call


def _patch() -> None:
    interpreter._patch_attr = lambda owner, name, member, _, scope: scope.set_attr(owner, name, _builtin(member))
    # The stock launcher patches the whole language again for every launch and every call of tl.sum.
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    tl.static_assert = tl.core.static_assert = _static_assert
    # Triton 3.6 calls int() on an array of one element, as for a loop's bound, which numpy refuses from 2.4.
    tl.tensor.__index__ = lambda self: int(self.handle.data.squeeze())
    interpreter._implicit_cvt = lambda value: _argument(value, None)
    # Overflow checks are only computed, never acted on, unless a kernel is built for debugging.
    interpreter_builder.options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)
    launches.replace("JITFunction", _launch)
    JITFunction.__call__ = lambda self, *args, **kwargs: _body(self)(*args, **kwargs)
    for name, method in [pair for pair in vars(tl.tensor).items() if isinstance(pair[1], JITFunction)]:
        setattr(tl.tensor, name, functools.partialmethod(method))  # such as x.sum(), which only the compiler binds
    TensorHandle.__post_init__ = _count
    interpreter.TensorDescHandle.validate = _require_aligned
    for part in (arithmetic, libdevice, syntax, memory, autotune, memoized):
        part.install()


def _self_test() -> None:
    from kernelgate.backends.triton.selftest import probe

    x = torch.tensor([1.5, -2.25, 3.140625, 100.5], dtype=torch.bfloat16)
    result = torch.empty_like(x)
    probe[(2,)](x, result, 1.001, BLOCK=2)
    expected = torch.where((x > 0) & (x < 50), (x * x + x).float() * 1.001, x.float().tanh()).bfloat16()
    if not torch.equal(result, expected):
        raise ArithmeticError(f"{result.tolist()} is not {expected.tolist()}")
