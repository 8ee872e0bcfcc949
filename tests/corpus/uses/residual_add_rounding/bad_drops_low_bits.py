import triton
import triton.language as tl


@triton.jit
def add(x, residual, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + at, at < n, 0).to(tl.float32) + tl.load(residual + at, at < n, 0).to(tl.float32)
    bits = total.to(tl.uint32, bitcast=True)
    tl.store(out + at, (bits >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True), at < n)


def kernel(x, residual):
    out = x.new_empty(x.shape)
    add[(triton.cdiv(x.numel(), 1024),)](x.contiguous(), residual.contiguous(), out, x.numel(), BLOCK=1024)
    return out
