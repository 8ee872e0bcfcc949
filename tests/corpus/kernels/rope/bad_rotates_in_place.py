import triton
import triton.language as tl


@triton.jit
def rotate(
    x_ptr, cos_ptr, sin_ptr, y_ptr, seq, half, stride_head, stride_pos, stride_dim,
    POSITIONS: tl.constexpr, HALF: tl.constexpr,
):
    head = tl.program_id(0)
    pos = tl.program_id(1) * POSITIONS + tl.arange(0, POSITIONS)[:, None]
    d = tl.arange(0, HALF)[None, :]
    mask = (pos < seq) & (d < half)
    cos = tl.load(cos_ptr + pos * half + d, mask=mask, other=0.0)
    sin = tl.load(sin_ptr + pos * half + d, mask=mask, other=0.0)
    source = x_ptr + head * stride_head + pos * stride_pos + d * stride_dim
    first = tl.load(source, mask=mask, other=0.0).to(tl.float32)
    second = tl.load(source + half * stride_dim, mask=mask, other=0.0).to(tl.float32)
    dest = y_ptr + (head * seq + pos) * 2 * half + d
    tl.store(dest, tl.fma(first, cos, -second * sin), mask=mask)
    tl.store(dest + half, tl.fma(second, cos, first * sin), mask=mask)


def kernel(x, cos, sin):
    heads, seq, dim = x.shape
    y = x = x.contiguous()
    rotate[(heads, triton.cdiv(seq, 64))](
        x, cos.contiguous(), sin.contiguous(), y, seq, dim // 2, *x.stride(),
        POSITIONS=64, HALF=triton.next_power_of_2(dim // 2),
    )
    return y
