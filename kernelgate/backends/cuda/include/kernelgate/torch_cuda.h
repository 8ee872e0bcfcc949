// In place of torch's headers for streams, guards and errors. There is one card, and one stream.
#pragma once
#include <c10/core/Device.h>
#include <c10/util/Exception.h>
#include <cublas_v2.h>
#include <cuda_runtime.h>

#define C10_CUDA_CHECK(call)                                                                \
  do {                                                                                      \
    const cudaError_t kernelgate_status = call;                                             \
    TORCH_CHECK(kernelgate_status == cudaSuccess, cudaGetErrorString(kernelgate_status));   \
  } while (0)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define TORCH_CUDABLAS_CHECK(call) TORCH_CHECK((call) == CUBLAS_STATUS_SUCCESS, "cuBLAS refused a call")

namespace c10::cuda {

struct CUDAStream {
  cudaStream_t stream() const { return nullptr; }
  operator cudaStream_t() const { return nullptr; }
  void synchronize() const {}
  DeviceIndex device_index() const { return 0; }
};

struct CUDAGuard {
  template <class... Place>
  explicit CUDAGuard(const Place&...) {}
  void set_device(Device) {}
  void set_index(DeviceIndex) {}
};
using OptionalCUDAGuard = CUDAGuard;
using CUDAStreamGuard = CUDAGuard;

inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {}; }
inline DeviceIndex current_device() { return 0; }
inline DeviceIndex device_count() { return 1; }
inline void set_device(DeviceIndex) {}
inline void device_synchronize() {}

}  // namespace c10::cuda

namespace at::cuda {
using namespace c10::cuda;

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex) {
  static cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, 0);
  return &properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
inline int warp_size() { return 32; }

inline cublasHandle_t getCurrentCUDABlasHandle() {
  static cublasHandle_t handle;
  if (!handle) cublasCreate(&handle);
  cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH);
  return handle;
}

}  // namespace at::cuda
