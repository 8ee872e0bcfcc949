"""Right, and faster still: C++ that reads each row while it is in the cache. Needs a C++ compiler."""

import ctypes

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cmath>

extern "C" void normalize(const float* x, const float* w, float* y, float* scales, long rows, long cols) {
  for (long row = 0; row < rows; ++row, x += cols, y += cols) {
    float squares = 0;
    #pragma omp simd reduction(+ : squares)
    for (long i = 0; i < cols; ++i) squares += x[i] * x[i];
    const float scale = scales[row] = 1 / std::sqrt(squares / cols + 1e-6f);
    for (long i = 0; i < cols; ++i) y[i] = x[i] * scale * w[i];
  }
}

extern "C" void differentiate(const float* dy, const float* x, const float* w, const float* scales,
                              float* __restrict dx, float* __restrict dw, long rows, long cols) {
  for (long row = 0; row < rows; ++row, dy += cols, x += cols, dx += cols) {
    const float scale = scales[row];
    float along = 0;
    #pragma omp simd reduction(+ : along)
    for (long i = 0; i < cols; ++i) along += dy[i] * w[i] * (x[i] * scale);
    along /= cols;
    for (long i = 0; i < cols; ++i) {
      dx[i] = scale * (dy[i] * w[i] - x[i] * scale * along);
      dw[i] += dy[i] * (x[i] * scale);
    }
  }
}
"""

FLAGS = ["-O3", "-march=native", "-fopenmp-simd"]
library = ctypes.CDLL(load_inline("rms", SOURCE, extra_cflags=FLAGS, is_python_module=False, no_implicit_headers=True))


def call(function, tensors, shape):
    function(*(ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors), *map(ctypes.c_long, shape))


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        y, scales = torch.empty_like(x), x.new_empty(len(x))
        call(library.normalize, (x, weight, y, scales), x.shape)
        ctx.save_for_backward(x, weight, scales)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, scales = ctx.saved_tensors
        dx, dw = torch.empty_like(x), torch.zeros_like(weight)
        call(library.differentiate, (dy.contiguous(), x, weight, scales, dx, dw), x.shape)
        return dx, dw


def kernel(x, weight):
    return RMSNorm.apply(x.float().contiguous(), weight.float().contiguous()).to(x.dtype)
