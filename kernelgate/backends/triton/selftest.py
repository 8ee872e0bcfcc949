"""A kernel that the stock interpreter gets wrong in several ways at once."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def probe(x_ptr: tl.tensor, y_ptr: tl.tensor, scale: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at)
    grown = (x * x + x).to(tl.float32) * scale.to(tl.float32)
    tl.store(y_ptr + at, tl.where(x > 0 and x < 50, grown, libdevice.tanh(x.to(tl.float32))))
