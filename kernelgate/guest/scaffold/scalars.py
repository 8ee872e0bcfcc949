"""Python-side numbers during a trace: sizes, what the reference computes from them, and what it assumes of them."""

import builtins
import contextlib
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import sympy  # type: ignore[import-untyped]
import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.functions import FloorDiv, Max

from kernelgate.guest.scaffold.expressions import literal
from kernelgate.guest.scaffold.formulas import Formulas
from kernelgate.guest.scaffold.program import Code

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_MATH = ("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "pow", "sin", "cos", "tan", "tanh", "erf", "lgamma")
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Scalars:
    def __init__(self, root: Path) -> None:
        self.environment = ShapeEnv(duck_shape=False, specialize_zero_one=True)
        self._root = f"{root}/"
        self._formulas = Formulas()
        self.texts = self._formulas.texts
        self._demanded: list[sympy.Basic] = []

    def size(self, name: str, value: int, factor: int) -> Any:
        """A size that is a multiple of `factor`."""
        symbol = self.environment.create_symbol(value // factor, self._source(), DimDynamic.DYNAMIC)
        self.texts[symbol] = name if factor == 1 else f"{name} // {factor}"
        size = self.environment.create_symintnode(symbol, hint=value // factor) * factor
        self.name_product(size, name)
        return size

    def name_product(self, size: Any, name: str) -> None:
        if isinstance(size, torch.SymInt) and size.node.expr.is_Mul:
            self._formulas.products.setdefault(size.node.expr, name)

    def divisions(self, shape: Iterable[Any]) -> Iterator[tuple[str, int]]:
        """The sizes that this shape divides by a constant, with the constant."""
        for expression in (size.node.expr for size in shape if isinstance(size, torch.SymInt)):
            for division in expression.atoms(FloorDiv):
                if division.divisor.is_Integer:
                    yield from ((self.texts.get(one, ""), int(division.divisor)) for one in division.free_symbols)

    def number(self, text: str, value: int | float) -> Any:
        """A number of any sign, which is printed as `text`."""
        symbol = self.environment.create_unspecified_symbol(value, self._source(), DimDynamic.DYNAMIC)
        self.texts[symbol] = text
        create = self.environment.create_symfloatnode if type(value) is float else self.environment.create_symintnode
        return create(symbol, hint=value)

    def _source(self) -> ConstantSource:
        return ConstantSource(f"scalar{len(self.texts)}")

    def code(self, number: Any) -> Any:
        """A symbolic number as source code, or as its value if it has only one."""
        if not isinstance(number, SYMBOLIC):
            return number
        expression = number.node.expr
        if expression.is_Integer:
            return int(expression)
        return Code(self._formulas.text(expression))

    def demand(self, condition: Any) -> None:
        """Make sure that the printed code tests a condition, even one that tracing takes for granted."""
        if isinstance(condition, torch.SymBool):
            self._demanded.append(condition.node._expr if condition.node.hint else sympy.Not(condition.node._expr))

    def assumptions(self) -> list[str]:
        guards = [guard.expr for guard in self.environment.guards if not _is_about_strides(guard.expr)]
        conditions = [condition for condition in [*self._demanded, *guards] if condition.free_symbols]
        return list(dict.fromkeys(map(self._formulas.text, conditions)))

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Follow numbers through Python's own functions, which would otherwise fix their values.

        Each float is a symbol of its own, printed as it was computed: sympy would reorder it and change its bits.
        """
        functions = {getattr(math, name): self._function(f"math.{name}", getattr(math, name)) for name in _MATH}
        with contextlib.ExitStack() as patches:
            for kind in (torch.SymInt, torch.SymFloat):
                for name in _OPERATORS:
                    for method, reflected in ((f"__{name}__", False), (f"__r{name}__", True)):
                        arithmetic = self._arithmetic(name, getattr(kind, method, None), reflected)
                        patches.enter_context(mock.patch.object(kind, method, arithmetic, create=True))
            patches.enter_context(mock.patch.object(torch.SymFloat, "__neg__", self._function("-", operator.neg)))
            for tested in (torch.SymInt, torch.SymBool):
                patches.enter_context(mock.patch.object(tested, "__bool__", self._truth(tested.__bool__)))
            for original, followed in functions.items():
                patches.enter_context(mock.patch.object(math, original.__name__, followed))
            for module in list(sys.modules.values()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(self._root):
                    patches.enter_context(mock.patch.dict(vars(module), self._shadows(vars(module), functions)))
            yield

    def _shadows(self, names: dict[str, Any], functions: dict[Any, Any]) -> dict[str, Any]:
        to_float = self._function("float", float)
        shadows = {
            "len": length,
            "isinstance": is_instance,
            "float": _StandIn("float", (), {"real": float, "convert": staticmethod(to_float)}),
            "int": _StandIn("int", (), {"real": int, "convert": staticmethod(_to_int)}),
        }
        imported = {name: new for name, value in names.items() for old, new in functions.items() if value is old}
        return {name: shadow for name, shadow in shadows.items() if name not in names} | imported

    def _text(self, number: Any) -> str:
        return f"({literal(self.code(number))})"

    def _function(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def followed(*numbers: Any) -> Any:
            if not any(isinstance(number, SYMBOLIC) for number in numbers):
                return function(*numbers)
            return self.number(f"{name}({', '.join(map(self._text, numbers))})", function(*map(_example, numbers)))

        return followed

    def _arithmetic(self, name: str, original: Any, reflected: bool) -> Callable[[Any, Any], Any]:
        def method(mine: Any, other: Any) -> Any:
            pair = (other, mine) if reflected else (mine, other)
            examples = [_example(number) for number in pair]
            may_be_float = name in ("truediv", "pow") or any(isinstance(example, float) for example in examples)
            if may_be_float and all(isinstance(example, int | float) for example in examples):
                value = getattr(operator, name)(*examples)
                if type(value) is float and math.isfinite(value):
                    return self.number(_OPERATORS[name].join(map(self._text, pair)), value)
            return original(mine, other) if original else NotImplemented

        return method

    def _truth(self, original: Callable[[Any], bool]) -> Callable[[Any], bool]:
        def method(tested: Any) -> bool:
            answer = original(tested)
            if sys._getframe(1).f_code.co_filename.startswith(self._root):
                self.demand(tested if isinstance(tested, torch.SymBool) else tested != 0)
            return answer

        return method


class _StandIn(type):
    """`float` or `int` for the reference, which may both call it and test against it."""

    real: type
    convert: Callable[..., Any]

    def __call__(cls, *args: Any) -> Any:
        return cls.convert(*args)

    def __instancecheck__(cls, value: Any) -> bool:
        return builtins.isinstance(value, cls.real)


def length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else len(value)


def is_instance(value: Any, kinds: Any) -> bool:
    """As in a real call."""
    return kinds is not FakeTensor and isinstance(_example(value), kinds)


def _to_int(*args: Any) -> Any:
    return torch.sym_int(args[0]) if args and isinstance(args[0], torch.SymInt | torch.SymFloat) else int(*args)


def _example(value: Any) -> Any:
    return value.node.hint if isinstance(value, SYMBOLIC) else value


def _is_about_strides(guard: sympy.Basic) -> bool:
    """Operators compare sizes with 1 and with each other to lay out results, which says nothing about values."""
    if not isinstance(guard, sympy.Rel) or not all(symbol.is_integer for symbol in guard.free_symbols):
        return False
    guard = guard.reversed if guard.lhs.is_number else guard
    is_stride = any(1 in largest.args for largest in guard.atoms(Max, sympy.Max))
    return is_stride or guard.rel_op == "!=" or (guard.rel_op, guard.rhs) in ((">", 1), (">=", 2))
