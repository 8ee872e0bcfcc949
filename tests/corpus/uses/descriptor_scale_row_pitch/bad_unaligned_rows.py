import torch
import triton
import triton.language as tl


@triton.jit
def triple(x, out, rows, cols, pitch, BLOCK: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [rows, cols], [pitch, 1], [BLOCK, BLOCK])
    target = tl.make_tensor_descriptor(out, [rows, cols], [pitch, 1], [BLOCK, BLOCK])
    row, col = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    target.store([row, col], source.load([row, col]) * 3)


def kernel(x):
    triton.set_allocator(lambda size, align, stream: torch.empty(size, dtype=torch.int8, device=x.device))
    rows, cols = x.shape
    source = x.clone()
    out = torch.empty_like(source)
    triple[triton.cdiv(rows, 32), triton.cdiv(cols, 32)](source, out, rows, cols, source.shape[1], BLOCK=32)
    return out[:, :cols]
