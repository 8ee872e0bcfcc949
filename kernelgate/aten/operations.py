"""What each ATen operation does to rounding error."""

from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table

from kernelgate.aten.dtypes import is_inexact


class Kind(Enum):
    MOVE = auto()  # copies or selects values: exact, and rounding commutes with it
    JUMP = auto()  # exact too, but a small change of an operand can change the result a lot
    CAST = auto()  # to a narrower or wider float
    POINTWISE = auto()
    SUM = auto()
    PRODUCT = auto()  # of matrices
    SOFTMAX = auto()
    FUSED = auto()  # has a decomposition, whose insides round
    OTHER = auto()  # a factorisation, a transform: accurate in norm, not in each element
    SCALAR = auto()  # hands a float to Python


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MOVES = _names("""
    _to_copy copy copy_to clone convert_element_type _unsafe_view lift_fresh lift_fresh_copy resize set
    cat stack index index_select gather take embedding masked_select masked_fill masked_scatter where
    index_fill index_copy index_put _index_put_impl scatter put slice_scatter select_scatter diagonal_scatter
    as_strided_scatter select_backward slice_backward diagonal_backward unsafe_split unsafe_split_with_sizes
    flip roll repeat repeat_interleave tril triu diag_embed im2col pixel_shuffle pixel_unshuffle complex
    constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    neg abs relu hardtanh clamp clamp_min clamp_max maximum minimum fmax fmin max min amax amin aminmax nan_to_num
    empty empty_like empty_strided empty_permuted zeros zeros_like ones ones_like full full_like new_empty
    new_empty_strided new_zeros new_ones new_full fill zero scalar_tensor eye arange isnan isinf _local_scalar_dense
""")
_JUMPS = _names("""
    sign sgn floor ceil round trunc heaviside copysign threshold threshold_backward hardtanh_backward histc
""")
_INEXACT_JUMPS = _names("""
    remainder fmod frac floor_divide leaky_relu_backward elu_backward hardsigmoid_backward hardswish_backward
    hardshrink hardshrink_backward softshrink_backward _prelu_kernel_backward
""")
_SUMS = _names("""
    sum nansum mean cumsum trace index_add scatter_add embedding_dense_backward col2im unfold_backward
    avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d_backward avg_pool3d_backward
    _adaptive_avg_pool2d_backward max_pool2d_with_indices_backward max_pool3d_with_indices_backward
    upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bilinear2d_backward
    upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward
""")
PLAIN_PRODUCTS = _names("mm bmm mv dot _scaled_mm")
_PRODUCTS = PLAIN_PRODUCTS | _names("addmm addmv baddbmm addbmm vdot convolution convolution_backward _grouped_mm")
_SOFTMAXES = _names("_softmax _safe_softmax _log_softmax _softmax_backward_data")
_FUSED_POINTWISE = _names("gelu silu mish addcmul addcdiv lerp hardswish hardsigmoid logaddexp logit")
# Noise on their operands would only repeat the noise on their result.
SCALINGS = _names("mul div true_divide reciprocal sqrt rsqrt square")


@cache
def name_of(op: Any) -> str:
    return str(op._schema.name).partition("::")[2].removesuffix("_")


class Facts(NamedTuple):
    is_view: bool
    changes_view: bool
    is_mutable: bool
    parameters: list[str]
    written: list[str]


@cache
def facts_of(op: Any) -> Facts:
    """Reading a schema takes longer than most small operations do."""
    schema, changes_view = op._schema, torch.Tag.inplace_view in op.tags
    written = [each.name for each in schema.arguments if each.is_write]
    return Facts(op.is_view, changes_view, schema.is_mutable, [each.name for each in schema.arguments], written)


def named_arguments(op: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    named = {each.name: each.default_value for each in op._schema.arguments}
    return named | dict(zip(named, args, strict=False)) | kwargs


def is_discontinuous(op: Any, kind: Kind, kwargs: dict[str, Any]) -> bool:
    return kind is Kind.JUMP or name_of(op) in _INEXACT_JUMPS or kwargs.get("rounding_mode") is not None


def classify(op: Any, args: Any, kwargs: dict[str, Any], reads_floats: bool, gives: list[torch.dtype]) -> Kind:
    """`gives` holds the dtypes of the results."""
    if (facts := facts_of(op)).is_view or facts.changes_view:
        return Kind.MOVE
    name, floating = name_of(op), [is_inexact(dtype) for dtype in gives]
    if name in _SUMS or _accumulates(name, args, kwargs):
        return Kind.SUM if any(floating) else Kind.MOVE
    if name in _JUMPS or (reads_floats and _picks(op, name, floating)):
        return Kind.JUMP if reads_floats else Kind.MOVE
    if name in _MOVES or not any(floating):
        return Kind.MOVE
    if name in _PRODUCTS:
        return Kind.PRODUCT
    if name in _SOFTMAXES:
        return Kind.SOFTMAX
    is_pointwise = torch.Tag.pointwise in op.tags or (op.namespace == "prims" and name not in ("var", "prod"))
    if op in decomposition_table and (not is_pointwise or name in _FUSED_POINTWISE or name.endswith("_backward")):
        return Kind.FUSED
    return Kind.POINTWISE if is_pointwise else Kind.OTHER


def _accumulates(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name in ("index_put", "_index_put_impl", "put"):
        return bool(args[3] if len(args) > 3 else kwargs.get("accumulate"))
    if name == "scatter_reduce":
        return args[4] in ("sum", "mean")
    return name == "scatter" and kwargs.get("reduce") == "add"


def _picks(op: Any, name: str, floating: list[bool]) -> bool:
    """Comparisons, conversions to integers, and selections that also return indices."""
    if name.endswith("_like") or name.startswith("new_") or name in ("isnan", "isinf"):
        return False
    selections = ("max", "min", "sort", "topk", "median", "kthvalue", "mode", "cummax", "cummin")
    return not any(floating) or (not all(floating) and (name in selections or "max_pool" in name))
