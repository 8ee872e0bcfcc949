"""Right, for examples/softmax: a CUDA extension in which one warp takes each row."""

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
__global__ void softmax_rows(const float* x, float* y, int cols) {
    x += (size_t)blockIdx.x * cols;
    y += (size_t)blockIdx.x * cols;
    float top = -INFINITY, total = 0;
    for (int col = threadIdx.x; col < cols; col += 32) top = fmaxf(top, x[col]);
    for (int step = 16; step; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
    for (int col = threadIdx.x; col < cols; col += 32) total += expf(x[col] - top);
    for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
    for (int col = threadIdx.x; col < cols; col += 32) y[col] = expf(x[col] - top) / total;
}

void launch(long x, long y, int rows, int cols) {
    softmax_rows<<<rows, 32>>>((const float*)x, (float*)y, cols);
}
"""
BINDING = """
#include <pybind11/pybind11.h>
void launch(long x, long y, int rows, int cols);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("launch", &launch); }
"""
extension = load_inline("softmax_rows", BINDING, SOURCE, no_implicit_headers=True)


def kernel(x):
    wide = x.float().contiguous()
    y = torch.empty_like(wide)
    extension.launch(wide.data_ptr(), y.data_ptr(), *wide.shape)
    return y.to(x.dtype)
