"""Following a kernel's programs through the interpreter: each float, and what depends on one, gets an expression."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter as stock
from triton.runtime.interpreter import ReduceOps, ScanOps, TensorHandle, interpreter_builder

from kernelgate.backends.base import Tracer
from kernelgate.backends.triton import arithmetic, interpreter, libdevice, memory

# The builder's methods, as the ATen operators that they equal over the reals.
_OPERATORS = {
    **{name: name for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "erf")},
    **{f"f{name}": name for name in ("add", "sub", "mul", "div", "neg", "abs")},
    **{f"{side}{form}f": f"{side}imum" for side in ("min", "max") for form in ("num", "imum")},
    **{f"fcmp{nan}{test}": test.lower() for nan in "OU" for test in ("LT", "LE", "GT", "GE", "EQ", "NE")},
    **{"precise_divf": "div", "precise_sqrt": "sqrt", "clampf": "clamp", "select": "where", "fma": "fma"},
}
_LOGIC = {"and": "logical_and", "or": "logical_or", "xor": "logical_xor"}
_CASTS = ("fp_ext", "fp_trunc", "fp_to_fp", "si_to_fp", "ui_to_fp")
_MOVES = ("reshape", "trans", "expand_dims", "cat", "join", "split", "unsplat")
# These end in a masked load or store, or give no value.
_RELAYS = ("load", "store", "tensor_pointer_load", "tensor_pointer_store", "descriptor_load", "descriptor_store")
_RELAYS += ("print", "assert", "assume")  # type: ignore[assignment]
_ON_MEMORY = ("load", "store", "gather", "scatter", "atomic")
_EXTREMES = {"_elementwise_max": "amax", "_elementwise_min": "amin", "_sum_combine": "sum"}


class _Known(NamedTuple):
    expression: Any  # it broadcasts to the block's shape
    varying: bool  # a float input reaches it
    is_truth: bool = False  # 0 or 1, in whatever dtype


def _handles(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [handle for item in value for handle in _handles(item)]
    return [value] if isinstance(value, TensorHandle) else _handles(value.handle) if hasattr(value, "handle") else []


def _varies(value: Any) -> bool:
    return any("known" in handle.attr and handle.attr["known"].varying for handle in _handles(value))


class _Programs:
    """For one launch. A method that is not known here is refused as soon as a float input reaches it."""

    def __init__(self, kernel: str, tracer: Tracer) -> None:
        self._kernel, self._tracer = kernel, tracer

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        created = [name for name in dir(interpreter_builder) if name.startswith("create_")]
        wrapped: list[tuple[Any, str, Any]] = [
            *((interpreter_builder, name, self._way(name.removeprefix("create_"))) for name in created),
            *((interpreter_builder, f"get_{kind}", self._number) for kind in ("fp16", "bf16", "fp32", "fp64")),
            (ReduceOps, "apply_impl", self._reduce),
            (ScanOps, "apply_impl", self._scan),
            (tl.tensor, "__bool__", self._leave),
            (tl.tensor, "__index__", self._leave),
            (libdevice, "compute", self._library),
        ]
        with contextlib.ExitStack() as patches:
            for owner, name, way in wrapped:
                patches.callback(setattr, owner, name, former := getattr(owner, name))
                setattr(owner, name, lambda *args, way=way, former=former, **kwargs: way(former, *args, **kwargs))
            patches.callback(setattr, tl.tensor, "T", tl.tensor.T)
            tl.tensor.T = property(lambda block: tl.trans(block))
            yield

    def _way(self, name: str) -> Callable[..., Any]:
        if name in _OPERATORS or name in _LOGIC or name in ("icmpNE", "int_cast"):
            return functools.partial(self._compute, name)
        if name in _RELAYS:
            return lambda run, *args, **kwargs: run(*args, **kwargs)
        ways: dict[str, Callable[..., Any]] = {"masked_load": self._load, "masked_store": self._store}
        ways |= {"atomic_rmw": self._update, "dot": self._dot, "gather": self._gather}
        ways |= dict.fromkeys(("splat", "broadcast"), self._spread)
        ways |= dict.fromkeys(_MOVES, self._move) | dict.fromkeys(_CASTS, self._cast)
        return ways.get(name) or functools.partial(self._other, name)

    def _refuse(self, what: str) -> NoReturn:
        self._tracer.refuse(f"the Triton kernel {self._kernel} {what}")

    def _expression(self, handle: Any) -> Any:
        if "known" in handle.attr:
            return handle.attr["known"].expression
        values = arithmetic.values(handle)
        if handle.dtype.is_floating() and np.any(values == values, where=values != 0):  # padding is zero or NaN
            self._refuse("makes floats in a way that cannot be followed")
        return self._tracer.constant(values)

    def _whole(self, handle: Any) -> Any:
        return self._expression(handle).expand(handle.data.shape)

    def _noted(self, result: Any, make: Callable[[], Any], varying: bool, *, is_truth: bool = False) -> Any:
        """An integer that no float input reaches stays a plain number."""
        if varying or result.dtype.is_floating():
            self._tracer.step(result.data.size)
            result.attr["known"] = _Known(make(), varying, is_truth or result.dtype == tl.int1)
        return result

    def _by_value(self, result: Any) -> Any:
        for handle in _handles(result):
            self._noted(handle, lambda handle=handle: self._tracer.constant(arithmetic.values(handle)), False)  # type: ignore[misc]
        return result

    def _other(self, name: str, run: Any, *args: Any, **kwargs: Any) -> Any:
        if any(word in name for word in _ON_MEMORY):
            self._refuse(f"uses {name}, which cannot be followed")
        if _varies([*args, *kwargs.values()]):
            self._refuse(f"applies {name} to values that depend on its float inputs")
        return self._by_value(run(*args, **kwargs))

    def _number(self, run: Any, value: float) -> Any:
        """As it was written, and not as its dtype rounds it."""
        return self._noted(run(value), lambda: self._tracer.constant(np.array([float(value)])), False)

    def _leave(self, run: Any, block: Any) -> Any:
        if _varies(block):
            self._refuse("branches or loops on values that depend on its float inputs")
        return run(block)

    def _compute(self, name: str, run: Any, *args: Any) -> Any:
        operands, varying = _handles(args), _varies(args)
        if name not in _OPERATORS:  # integers wrap, which the reals do not, so only truths are followed
            first = operands[0].attr.get("known")
            is_kept = name == "int_cast" or (name == "icmpNE" and not (_varies(args[1]) or args[1].data.any()))
            if varying and is_kept and first.is_truth:
                return self._noted(run(*args), lambda: first.expression, True, is_truth=True)
            if not (varying and name in _LOGIC and operands[0].dtype == tl.int1):
                return self._other(name, run, *args)
        operator = _OPERATORS.get(name) or _LOGIC[name]
        return self._noted(run(*args), lambda: self._tracer.apply(operator, *map(self._expression, operands)), varying)

    def _library(self, run: Any, name: str, operands: list[Any]) -> Any:
        result, operator = run(name, operands), name.removesuffix("_rn")
        operator = operator.removeprefix("fast_").removesuffix("f") if name.startswith("fast_") else operator
        operator = {"divide": "div", "rcp": "reciprocal"}.get(operator, operator)
        if self._tracer.knows(operator):
            expressions = [self._expression(handle) for handle in _handles(operands)]
            self._noted(result.handle, lambda: self._tracer.apply(operator, *expressions), _varies(operands))
        elif _varies(operands):
            self._refuse(f"applies libdevice.{name} to values that depend on its float inputs")
        else:
            self._by_value(result)
        return result

    def _cast(self, run: Any, source: Any, *rest: Any) -> Any:
        result, varying = run(source, *rest), _varies(source)
        narrows = source.dtype.is_floating() and source.dtype.primitive_bitwidth >= result.dtype.primitive_bitwidth
        if varying and narrows:
            name = arithmetic.torch_name(result.dtype)
            return self._noted(result, lambda: self._tracer.rounded(self._expression(source), name), True)
        return self._noted(result, lambda: self._expression(source), varying)

    def _spread(self, run: Any, *args: Any) -> Any:
        result, (source,) = run(*args), _handles(args)
        is_truth = "known" in source.attr and source.attr["known"].is_truth
        return self._noted(result, lambda: self._expression(source), _varies(source), is_truth=is_truth)

    def _move(self, run: Any, *args: Any) -> Any:
        """The method runs again on the elements' numbers, which shows where they go."""
        result, sources, varying = run(*args), _handles(args), _varies(args)
        if not (varying or sources[0].dtype.is_floating()):
            return result
        first, numbered = 0, []
        for argument in args:
            if isinstance(argument, TensorHandle):
                numbers = np.arange(first, first := first + argument.data.size).reshape(argument.data.shape)
                argument = TensorHandle(numbers, tl.int64)
            numbered.append(argument)
        for part, moved in zip(_handles(result), _handles(run(*numbered)), strict=True):
            self._noted(part, functools.partial(self._tracer.take, [*map(self._whole, sources)], moved.data), varying)
        return result

    def _gather(self, run: Any, source: Any, indices: Any, axis: int) -> Any:
        if _varies(indices):
            self._refuse("gathers by indices that depend on its float inputs")
        return self._move(lambda block: run(block, indices, axis), source)

    def _dot(self, run: Any, a: Any, b: Any, start: Any, *rest: Any) -> Any:
        if not start.dtype.is_floating():
            return self._other("an integer dot", run, a, b, start, *rest)

        def product() -> Any:
            return self._expression(start) + self._tracer.apply("bmm", self._whole(a), self._whole(b))

        return self._noted(run(a, b, start, *rest), product, _varies([a, b, start]))

    def _reduce(self, run: Any, reduction: Any, blocks: Any) -> Any:
        operator = _EXTREMES.get(reduction.combine_fn.__name__) if _is_stock(reduction.combine_fn) else None
        source = blocks[0].handle
        if operator is None or not source.dtype.is_floating():
            return self._combined(run, reduction, blocks)
        result = run(reduction, blocks)

        def reduced() -> Any:
            return self._tracer.apply(operator, self._whole(source), reduction.axis).reshape(result.handle.data.shape)

        self._noted(result.handle, reduced, _varies(source))
        return result

    def _scan(self, run: Any, scan: Any, blocks: Any) -> Any:
        source = blocks[0].handle
        if scan.combine_fn is not tl.standard._sum_combine or not source.dtype.is_floating():
            return self._combined(run, scan, blocks)
        result, terms, apply = run(scan, blocks), self._whole(source), self._tracer.apply

        def sums() -> Any:
            forwards = apply("cumsum", terms, scan.axis)
            return apply("sum", terms, scan.axis, True) - forwards + terms if scan.reverse else forwards

        self._noted(result[0].handle, sums, _varies(source))
        return result

    def _combined(self, run: Any, operation: Any, blocks: Any) -> Any:
        """A GPU combines in an order of its own, and nothing shows that the order makes no difference."""
        if _varies(blocks):
            self._refuse(f"reduces or scans values of its float inputs with {operation.combine_fn.__name__}")
        return self._by_value(run(operation, blocks))

    def _lanes(self, pointers: Any, mask: Any) -> tuple[np.ndarray, np.ndarray, int]:
        if _varies([pointers, mask]):
            self._refuse("reaches memory through a pointer or under a mask that depends on its float inputs")
        active = np.broadcast_to(mask if isinstance(mask, np.ndarray) else mask.data, pointers.data.shape).astype(bool)
        return pointers.data.view(np.int64), active, max(1, pointers.get_element_ty().primitive_bitwidth // 8)

    def _load(self, run: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **options: Any) -> Any:
        lanes, result = self._lanes(pointers, mask), run(pointers, mask, other, *rest, **options)
        self._tracer.step(0)
        filling = self._tracer.constant(np.zeros(1)) if other is None else self._expression(other)
        loaded = self._tracer.load(*lanes, arithmetic.torch_name(result.dtype), filling)
        if loaded is None:
            return self._noted(result, lambda: filling, True) if _varies(other) else self._by_value(result)
        expression, varying, is_truth = loaded
        is_truth &= other is None or not (_varies(other) or np.any(other.data.view(np.uint8) > 1))
        return self._noted(result, lambda: expression, varying or _varies(other), is_truth=is_truth)

    def _store(self, run: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> None:
        lanes = self._lanes(pointers, mask)
        run(pointers, value, mask, *rest)
        self._write(lanes, value, adds=False)

    def _update(self, run: Any, operation: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        if operation.name not in ("ADD", "FADD") or (operation.name == "ADD" and _varies(value)):
            self._refuse(f"uses the atomic {operation.name}, of which only sums can be followed")
        lanes, before = self._lanes(pointers, mask), run(operation, pointers, value, mask, *rest)
        self._write(lanes, value, adds=True)
        return self._noted(before, lambda: self._tracer.constant(np.array([np.nan])), True)  # it depends on the order

    def _write(self, lanes: tuple[np.ndarray, np.ndarray, int], value: Any, *, adds: bool) -> None:
        assert memory.checker is not None
        self._tracer.step(value.data.size)
        values = self._expression(value).expand(lanes[0].shape)
        dtype, program = arithmetic.torch_name(value.dtype), memory.checker.program
        self._tracer.store(*lanes, dtype, values, varying=_varies(value), adds=adds, program=program)


def _is_stock(function: Any) -> bool:
    return getattr(tl.standard, function.__name__, None) is function


def _lent(value: Any, tracer: Tracer) -> Any:
    if isinstance(value, tuple):
        return stock._tuple_create(value, [_lent(item, tracer) for item in value])
    if isinstance(value, torch.Tensor):
        return tracer.lend(value)
    if not isinstance(getattr(value, "base", None), torch.Tensor):
        return value
    holder = copy.copy(value)  # a descriptor, or a tensor under another dtype
    holder.base = tracer.lend(value.base)
    return holder


def install(patches: contextlib.ExitStack, tracer: Tracer) -> None:
    def run(kernel: Any, given: dict[str, Any], grid: Any) -> None:
        sizes, programs = grid(given) if callable(grid) else grid, _Programs(kernel.fn.__name__, tracer)
        with tracer.launching(), programs.followed():
            untraced(kernel, {name: _lent(value, tracer) for name, value in given.items()}, sizes)
            if memory.checker is not None and memory.checker.is_ordered_by_atomics:
                programs._refuse("orders its programs with atomics, and only one order would be proved")

    interpreter.install()
    patches.callback(setattr, interpreter, "run_programs", untraced := interpreter.run_programs)
    interpreter.run_programs = run  # type: ignore[assignment]
