import triton
import triton.language as tl


@triton.jit
def read_pages(cache_ptr, table_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    page = tl.load(table_ptr + row).to(tl.int64)
    col = tl.arange(0, BLOCK)
    tl.store(out_ptr + row * width + col, tl.load(cache_ptr + page * width + col, mask=col < width), mask=col < width)


def kernel(cache, table):
    width = cache.shape[1]
    out = cache.new_empty(len(table), width)
    read_pages[(len(table),)](cache.contiguous(), table.contiguous(), out, width, BLOCK=triton.next_power_of_2(width))
    return out
