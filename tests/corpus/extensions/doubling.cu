// Many ways to double a vector, so that one build serves many tests. `run` picks one by its name.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_pipeline.h>
#include <mma.h>
#include <torch/extension.h>

#include <cub/block/block_scan.cuh>

#include "factor.cuh"

__constant__ float factors[2];

template <class T>
__global__ void plain(const T* x, T* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * FACTOR;
}

__global__ void from_constant(const float* x, float* y, int n) {
  if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x] * factors[1];
}

__global__ void through_table(float* const* pointers, int n) {
  if (threadIdx.x < n) pointers[1][threadIdx.x] = 2 * pointers[0][threadIdx.x];
}

__global__ void by_atomics(const float* x, float* y, int n) {
  if (threadIdx.x < n) atomicAdd(y + threadIdx.x, x[threadIdx.x]);
}

__global__ void by_scan(const float* x, float* y, int n) {
  using Scan = cub::BlockScan<int, 128>;
  __shared__ Scan::TempStorage room;
  int place;
  Scan(room).ExclusiveSum(1, place);
  if (place < n) y[place] = 2 * x[place];
}

__global__ void staged(const float* x, float* y, int n, bool waits) {
  extern __shared__ float stage[];
  int i = threadIdx.x;
  if (i >= n) return;
  __pipeline_memcpy_async(stage + i, x + i, 4);
  __pipeline_commit();
  if (waits) __pipeline_wait_prior(0);
  y[i] = 2 * stage[i];  // the copy may be in flight
}

// Each value is the sum of three bfloat16 parts, which the tensor cores double exactly.
__global__ void on_tensor_cores(const float* x, float* y, int n) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) __nv_bfloat16 part[256], twice[256];
  __shared__ __align__(32) float rest[256];
  fragment<matrix_a, 16, 16, 16, __nv_bfloat16, row_major> a;
  fragment<matrix_b, 16, 16, 16, __nv_bfloat16, col_major> b;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0.f);
  for (int i = threadIdx.x; i < 256; i += 32) rest[i] = i < n ? x[i] : 0, twice[i] = __float2bfloat16(i % 17 ? 0.f : 2.f);
  for (int round = 0; round < 3; ++round) {
    for (int i = threadIdx.x; i < 256; i += 32) part[i] = __float2bfloat16(rest[i]), rest[i] -= __bfloat162float(part[i]);
    __syncwarp();
    load_matrix_sync(a, part, 16), load_matrix_sync(b, twice, 16);
    mma_sync(sum, a, b, sum);
  }
  store_matrix_sync(rest, sum, 16, mem_row_major);
  __syncwarp();
  for (int i = threadIdx.x; i < n; i += 32) y[i] = rest[i];
}

__global__ void with_functions(const float* x, float* y, int n, bool is_fast) {
  if (threadIdx.x >= n) return;
  float v = x[threadIdx.x], t = is_fast ? __tanhf(v) : tanhf(v);
  double one = sin(1e6 * v) * sin(1e6 * v) + cos(1e6 * v) * cos(1e6 * v);
  y[threadIdx.x] = 2 * v * float(one) * (1 + (t - float(tanh(double(v)))) / 4);
}

__global__ void skips_a_barrier(const float* x, float* y, int n) {
  __shared__ float stage[128];
  for (int half = 64; half > 0; half /= n > 0 ? 2 : 4)
    if (threadIdx.x < half) {
      stage[threadIdx.x] = half;
      __syncthreads();  // only some threads come here
    }
  if (threadIdx.x < n) y[threadIdx.x] = 2 * x[threadIdx.x] + (n > 1000 ? stage[n % 64] : 0);
}

__global__ void reads_the_clock(float* y) { *y = clock(); }

torch::Tensor run(torch::Tensor input, std::string way) {
  TORCH_CHECK(input.is_cuda() && input.type().is_cuda() && input.device().type() == torch::kCUDA && !input.is_cpu());
  const at::cuda::OptionalCUDAGuard guard(input.device());
  auto x = input.contiguous(), y = torch::zeros_like(x);
  int n = x.numel(), threads = at::cuda::getCurrentDeviceProperties()->maxThreadsPerBlock;
  if (way == "plain" || way == "too many threads") {
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "plain", [&] {
      plain<<<(n + threads - 1) / threads, threads * (way == "plain" ? 1 : 2), 0, at::cuda::getCurrentCUDAStream()>>>(
          x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), n);
    });
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return y;
  }
  float *in = x.data_ptr<float>(), *out = y.data_ptr<float>(), values[] = {0, 2}, *both[] = {in, out}, **table;
  if (way == "constant") cudaMemcpyToSymbol(factors, values, sizeof values), from_constant<<<1, 256>>>(in, out, n);
  if (way == "table") {
    cudaMalloc(&table, sizeof both), cudaMemcpy(table, both, sizeof both, cudaMemcpyHostToDevice);
    through_table<<<1, 256>>>(table, n);
    cudaFree(table);
  }
  if (way == "atomics") by_atomics<<<2, 256>>>(in, out, n);
  if (way == "cub") by_scan<<<1, 128>>>(in, out, n);
  if (way == "copies" || way == "no wait") staged<<<1, 256, 4 * n>>>(in, out, n, way == "copies");
  if (way == "too much shared memory") staged<<<1, 256, 60000>>>(in, out, n, true);
  if (way == "tensor cores") on_tensor_cores<<<1, 32>>>(in, out, n);
  if (way == "functions" || way == "fast tanh") with_functions<<<1, 256>>>(in, out, n, way == "fast tanh");
  if (way == "barrier") skips_a_barrier<<<1, 128>>>(in, out, n);
  if (way == "host memory") from_constant<<<1, 256>>>(std::vector<float>(n).data(), out, n);
  if (way == "clock") reads_the_clock<<<1, 1>>>(out);
  if (way == "graph") cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal);
  if (way == "cublas" || way == "cublas with tf32") {
    auto two = torch::full({1}, 2.f, x.options());
    cublasHandle_t handle = at::cuda::getCurrentCUDABlasHandle();
    if (way != "cublas") cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH);
    float one = 1, zero = 0;
    cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, 1, 1, &one, in, 1, two.data_ptr<float>(), 1, &zero, out, n);
  }
  return y;
}
