"""ATen operators in terms of the graph's primitives. Parameters are named as in each operator's schema.

A rule is found by `name.overload` or by `name`, also for in-place and `out=` forms, and is used only if it takes
every argument. Operators without one go through PyTorch's decompositions.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelgate.structural.capture import convolutions, nodes
from kernelgate.structural.capture.nodes import Node, Operand, differs, greater, matmul, maximum, minimum, where

Dims = int | Sequence[int] | None
Rule = Callable[..., Any]


def _apply(name: str, *operands: Operand) -> Node:
    return nodes.elementwise("apply", *operands, name=name)


def _sigmoid(self: Node) -> Node:
    return 1 / (1 + (-self).exp())


def _tanh(self: Node) -> Node:
    return 2 * _sigmoid(2 * self) - 1


def _sign(self: Node) -> Node:
    return greater(self, 0) - greater(0, self)


def _power(self: Operand, exponent: Operand) -> Node:
    if isinstance(self, Node) and not isinstance(exponent, Node):
        return self**exponent
    if not isinstance(self, Node) and self > 0:
        return (nodes.node(exponent) * math.log(self)).exp()
    return _apply("pow", self, exponent)


def _clamp(self: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    raised = self if min is None else maximum(self, min)
    return raised if max is None else minimum(raised, max)


def _scaled_sum(self: Node, product: Node, beta: float, alpha: float) -> Node:
    return product * alpha if beta == 0 else self * beta + product * alpha


def _variance(self: Node, dim: Dims, correction: float | None, keepdim: bool) -> Node:
    squares = ((self - self.mean(dim)) ** 2).sum(dim, keepdim)
    return squares / max(0, self.count(dim) - (1 if correction is None else correction))


def _logsumexp(self: Node, dim: Dims, keepdim: bool = True) -> Node:
    total = self.exp().sum(dim, keepdim)
    return total.log()


def _softmax(self: Node, dim: int) -> Node:
    weights = (self - self.reduce("amax", dim)).exp()
    return weights / weights.sum(dim)


def _safe_softmax(self: Node, dim: int) -> Node:
    """A row that is masked throughout gives zeros."""
    return where(greater(self.reduce("amax", dim), -math.inf), _softmax(self, dim), 0)


def _log_softmax(self: Node, dim: int) -> Node:
    shifted = self - self.reduce("amax", dim)
    return shifted - shifted.exp().sum(dim).log()


def _cumsum(self: Node, dim: int) -> Node:
    return Node("cumsum", (self,), self.shape, self.dims(dim)) if self.shape else self


def _with_indices(extreme: Callable[[Node, int, bool], Node], name: str) -> Rule:
    def rule(self: Node, dim: int, keepdim: bool) -> tuple[Node, Node]:
        values = extreme(self, dim, keepdim)
        return values, Node("opaque", (self,), values.shape, name=f"{name}({self.dims(dim)})")

    return rule


def _amax(self: Node, dim: Dims = None, keepdim: bool = False) -> Node:
    return self.reduce("amax", dim, keepdim)


def _amin(self: Node, dim: Dims = None, keepdim: bool = False) -> Node:
    return -_amax(-self, dim, keepdim)


def _vector_norm(self: Node, ord: float, dim: Dims, keepdim: bool) -> Node | None:
    if ord not in (1, 2):
        return None
    return (self**2).sum(dim, keepdim) ** 0.5 if ord == 2 else (self * _sign(self)).sum(dim, keepdim)


def _arange(end: float, start: float = 0, step: float = 1) -> Node:
    return nodes.constant(np.arange(start, end, step, dtype=np.float64))


def _either(self: Operand, other: Operand) -> Node:
    return nodes.node(self) + other - nodes.node(self) * other


ARITHMETIC: dict[str, Rule] = {
    "add": lambda self, other, alpha: nodes.node(self) + other * alpha,
    "sub": lambda self, other, alpha: nodes.node(self) - other * alpha,
    "rsub": lambda self, other, alpha: nodes.node(other) - self * alpha,
    "mul": lambda self, other: nodes.node(self) * other,
    "div": lambda self, other, rounding_mode=None: None if rounding_mode else nodes.node(self) / other,
    "neg": lambda self: -self,
    "reciprocal": lambda self: 1 / self,
    "addcmul": lambda self, tensor1, tensor2, value: self + tensor1 * tensor2 * value,
    "addcdiv": lambda self, tensor1, tensor2, value: self + tensor1 / tensor2 * value,
    "lerp": lambda self, end, weight: self + (end - self) * weight,
    "pow": _power,
    "sqrt": lambda self: self**0.5,
    "rsqrt": lambda self: self**-0.5,
    "exp": lambda self: self.exp(),
    "exp2": lambda self: _power(2, self),
    "expm1": lambda self: self.exp() - 1,
    "log": lambda self: self.log(),
    "log2": lambda self: self.log() / math.log(2),
    "log1p": lambda self: (1 + self).log(),
    "logaddexp": lambda self, other: (self.exp() + other.exp()).log(),
    "sin": lambda self: _apply("sin", self),
    "cos": lambda self: _apply("cos", self),
    "erf": lambda self: _apply("erf", self),
    "erfc": lambda self: 1 - _apply("erf", self),
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "silu": lambda self: self * _sigmoid(self),
    "log_sigmoid_forward": lambda self: (-(1 + (-self).exp()).log(), None),
    "log_sigmoid_backward": lambda grad_output, self, buffer: grad_output * _sigmoid(-self),
    "sigmoid_backward": lambda grad_output, output: grad_output * output * (1 - output),
    "tanh_backward": lambda grad_output, output: grad_output * (1 - output * output),
    "abs": lambda self: self * _sign(self),
    "sign": _sign,
    "sgn": _sign,
    "relu": lambda self: maximum(self, 0),
    "threshold_backward": lambda grad_output, self, threshold: where(greater(self, threshold), grad_output, 0),
    "maximum": lambda self, other: maximum(self, other),
    "minimum": lambda self, other: minimum(self, other),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": _clamp,
    "sum": lambda self, dim=None, keepdim=False: self.sum(dim, keepdim),
    "mean": lambda self, dim=None, keepdim=False: self.mean(dim, keepdim),
    "var": _variance,
    "std": lambda self, dim, correction, keepdim: _variance(self, dim, correction, keepdim) ** 0.5,
    "var_mean": lambda self, dim, correction, keepdim: (
        _variance(self, dim, correction, keepdim),
        self.mean(dim, keepdim),
    ),
    "linalg_vector_norm": _vector_norm,
    "cumsum": _cumsum,
    "amax": _amax,
    "amin": _amin,
    "max.default": _amax,
    "min.default": _amin,
    "max.dim": _with_indices(_amax, "argmax"),
    "min.dim": _with_indices(_amin, "argmin"),
    "logsumexp": _logsumexp,
    "_softmax": lambda self, dim, half_to_float: _softmax(self, dim),
    "_safe_softmax": _safe_softmax,
    "_log_softmax": lambda self, dim, half_to_float: _log_softmax(self, dim),
    "_softmax_backward_data": lambda grad_output, output, dim, input_dtype: (
        output * (grad_output - (grad_output * output).sum(dim))
    ),
    "_log_softmax_backward_data": lambda grad_output, output, dim, input_dtype: (
        grad_output - output.exp() * grad_output.sum(dim)
    ),
    "mm": lambda self, mat2, out_dtype=None: matmul(self, mat2),
    "bmm": lambda self, mat2, out_dtype=None: matmul(self, mat2),
    "mv": lambda self, vec: (self * vec).sum(-1, False),
    "dot": lambda self, tensor: (self * tensor).sum(None, False),
    "addmm": lambda self, mat1, mat2, beta, alpha, out_dtype=None: _scaled_sum(self, matmul(mat1, mat2), beta, alpha),
    "baddbmm": lambda self, batch1, batch2, beta, alpha: _scaled_sum(self, matmul(batch1, batch2), beta, alpha),
    "convolution": convolutions.convolution,
    "convolution_backward": convolutions.convolution_backward,
    "arange": _arange,
}

# These hold for a result of any dtype. The result is broadcast to its shape afterwards.
COPIES: dict[str, Rule] = {
    "clone": lambda self: self,
    "lift_fresh_copy": lambda self: self,
    "where": lambda condition, self, other: where(condition, self, other),
    "masked_fill": lambda self, mask, value: where(mask, value, self),
    "fill": lambda self, value: nodes.node(value),
    "scalar_tensor": lambda s: nodes.node(s),
    **dict.fromkeys(("full", "full_like", "new_full"), lambda fill_value, **_: nodes.node(fill_value)),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros", "zero"), lambda **_: nodes.node(0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), lambda **_: nodes.node(1)),
    **dict.fromkeys(
        ("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted"),
        lambda **_: nodes.node(math.nan),
    ),
}

# With a bool result. A truth is an element of the field too.
COMPARISONS: dict[str, Rule] = {
    "gt": lambda self, other: greater(self, other),
    "lt": lambda self, other: greater(other, self),
    "ge": lambda self, other: 1 - greater(other, self),
    "le": lambda self, other: 1 - greater(self, other),
    "ne": lambda self, other: differs(self, other),
    "eq": lambda self, other: 1 - differs(self, other),
    "isnan": lambda self: differs(self, self),
    "isinf": lambda self: 2 - greater(self, -math.inf) - greater(math.inf, self),
}

# With only bool operands.
LOGIC: dict[str, Rule] = {
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda self: 1 - self),
    **dict.fromkeys(("logical_and", "bitwise_and", "mul"), ARITHMETIC["mul"]),
    **dict.fromkeys(("logical_or", "bitwise_or"), _either),
    "sum": ARITHMETIC["sum"],
}


def _complex_product(self: Node, other: Node) -> Node:
    (a, b), (c, d) = ((factor.select(0), factor.select(1)) for factor in (self, other))
    return nodes.pairs(a * c - b * d, a * d + b * c)


# With a complex result. Operands are all complex or all real, and a complex one has a last dimension of 2.
COMPLEX: dict[str, Rule] = {
    "mul": _complex_product,
    "add": ARITHMETIC["add"],
    "sub": ARITHMETIC["sub"],
    "clone": COPIES["clone"],
    "complex": lambda real, imag: nodes.pairs(real, imag),
    "polar": lambda abs, angle: nodes.pairs(abs * _apply("cos", angle), abs * _apply("sin", angle)),
}
