"""Wrong at full precision: by default tl.dot rounds float32 operands to TF32, which keeps 10 bits of 23."""

import triton
import triton.language as tl


@triton.autotune([triton.Config({"TILE": 64, "DEPTH": 32}), triton.Config({"TILE": 32, "DEPTH": 64})], ["m", "n", "k"])
@triton.jit
def product(a_ptr, b_ptr, c_ptr, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    col = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        a = tl.load(a_ptr + row * k + inner[None, :], mask=(row < m) & (inner[None, :] < k), other=0.0)
        b = tl.load(b_ptr + inner[:, None] * n + col, mask=(inner[:, None] < k) & (col < n), other=0.0)
        total = tl.dot(a, b, total)
    tl.store(c_ptr + row * n + col, total, mask=(row < m) & (col < n))


def kernel(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)

    def grid(config):
        return triton.cdiv(m, config["TILE"]), triton.cdiv(n, config["TILE"])

    product[grid](a.contiguous(), b.contiguous(), c, m, n, k)
    return c
