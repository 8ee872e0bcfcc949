import triton
import triton.language as tl


@triton.jit
def take(table_ptr, index_ptr, out_ptr, size, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    index = tl.load(index_ptr + i, mask=i < n, other=0)
    tl.store(out_ptr + i, tl.load(table_ptr + index, mask=i < n), mask=i < n)


def kernel(table, index):
    out = table.new_empty(len(index))
    take[(triton.cdiv(len(index), 256),)](table.contiguous(), index.contiguous(), out, len(table), len(index), BLOCK=256)
    return out
