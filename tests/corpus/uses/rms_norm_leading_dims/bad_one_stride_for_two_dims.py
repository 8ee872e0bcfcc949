import triton
import triton.language as tl


@triton.jit
def norm(x_ptr, y_ptr, token_stride, hidden, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    col = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + token * token_stride + col, mask=col < hidden, other=0.0)
    tl.store(y_ptr + token * hidden + col, x / tl.sqrt(tl.sum(x * x) / hidden + 1e-6), mask=col < hidden)


def kernel(x):
    batch, seq, hidden = x.shape
    y = x.new_empty(batch, seq, hidden)
    if x.stride(-1) != 1:
        x = x.contiguous()
    norm[(batch * seq,)](x, y, x.stride(-2), hidden, BLOCK=64)
    return y
