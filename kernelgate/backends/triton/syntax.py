"""Python constructs that Triton's compiler gives another meaning, and that the stock interpreter leaves to Python.

Left alone, `mask_a and mask_b` is silently `mask_b`, `min(x, y)` of two blocks is one of them, and a loop's
variable is a Python int that never wraps and has no `.to`.
"""

import ast
import builtins
import functools
from collections.abc import Callable, Iterator
from typing import Any

import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import ASTTransformer, interpreter_semantic


def _is_block(value: object) -> bool:
    return isinstance(value, tl.tensor) and bool(value.type.is_block())


def _kernelgate_boolean(is_and: bool, *operands: Callable[[], Any]) -> Any:
    result = operands[0]()
    for operand in operands[1:]:
        if isinstance(result, tl.tensor):
            other = operand()
            if isinstance(other, tl.tensor):
                result = (interpreter_semantic.logical_and if is_and else interpreter_semantic.logical_or)(
                    result, other
                )
            elif bool(other) != is_and:
                return other
        elif bool(result) == is_and:
            result = operand()
    return result


def _kernelgate_not(value: Any) -> Any:
    return interpreter_semantic.not_(value) if _is_block(value) else not value


def _kernelgate_extreme(function: Any, *operands: Any, **options: Any) -> Any:
    if function not in (builtins.min, builtins.max) or not any(isinstance(x, tl.tensor) for x in operands):
        return function(*operands, **options)
    return functools.reduce(
        functools.partial(tl.minimum if function is builtins.min else tl.maximum, **options), operands
    )


def _kernelgate_range(function: Any, *bounds: Any, **options: Any) -> Iterator[Any]:
    is_wide = any(isinstance(bound, tl.tensor) and bound.dtype.primitive_bitwidth == 64 for bound in bounds)
    for value in function(*bounds, **options):
        yield interpreter_semantic.scalar_constant(value, tl.int64 if is_wide or abs(value) >= 2**31 else tl.int32)


def _call(helper: Callable[..., Any], like: ast.AST, *arguments: ast.expr, keywords: Any = ()) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(helper.__name__, ast.Load()), list(arguments), list(keywords)), like)


def _name(node: ast.expr) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


class _Rewriter(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        nothing = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        delayed = [ast.Lambda(nothing, value) for value in node.values]
        return _call(_kernelgate_boolean, node, ast.Constant(isinstance(node.op, ast.And)), *delayed)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call(_kernelgate_not, node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in ("min", "max"):
            return _call(_kernelgate_extreme, node, node.func, *node.args, keywords=node.keywords)
        return node

    def visit_For(self, node: ast.For) -> ast.For:
        self.generic_visit(node)
        if isinstance(loop := node.iter, ast.Call) and _name(loop.func) == "range":
            node.iter = _call(_kernelgate_range, loop, loop.func, *loop.args, keywords=loop.keywords)
        return node


class _Both(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        return ASTTransformer().visit(_Rewriter().visit(node))


def install() -> None:
    # The interpreter copies its own globals into each kernel's module.
    for helper in (_kernelgate_boolean, _kernelgate_not, _kernelgate_extreme, _kernelgate_range):
        setattr(interpreter, helper.__name__, helper)
    interpreter.FunctionRewriter.ast_transformer = _Both()
