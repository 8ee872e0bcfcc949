// In place of cuBLAS: its plain products, which torch computes.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <library_types.h>

#include "kernelgate/host.h"

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_INVALID_VALUE = 7, CUBLAS_STATUS_NOT_SUPPORTED = 15 };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 };
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F = 64,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC = 69,
  CUBLAS_COMPUTE_64F = 70,
  CUBLAS_COMPUTE_32F_FAST_16F = 74,
  CUBLAS_COMPUTE_32F_FAST_16BF = 75,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
};

struct cublasContext {
  cublasMath_t mode;
};
using cublasHandle_t = cublasContext*;

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) { return *handle = new cublasContext{}, CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasDestroy(cublasHandle_t handle) { return delete handle, CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) { return handle->mode = mode, CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) { return *mode = handle->mode, CUBLAS_STATUS_SUCCESS; }

// `compute` is a cublasComputeType_t or a cudaDataType.
inline cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, int m, int n, int k, const void* alpha,
    const void* a, cudaDataType a_type, int a_lead, long long a_step, const void* b, cudaDataType b_type, int b_lead,
    long long b_step, const void* beta, void* c, cudaDataType c_type, int c_lead, long long c_step, int batch, int compute,
    cublasGemmAlgo_t) {
  return cublasStatus_t(kernelgate_ask("product", handle->mode, compute, batch, m, n, k, alpha, beta, a, a_type, a_lead, a_step,
                                       a_form, b, b_type, b_lead, b_step, b_form, c, c_type, c_lead, c_step, CUBLAS_OP_N));
}

inline cublasStatus_t cublasGemmEx(
    cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, int m, int n, int k, const void* alpha,
    const void* a, cudaDataType a_type, int a_lead, const void* b, cudaDataType b_type, int b_lead, const void* beta, void* c,
    cudaDataType c_type, int c_lead, int compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_form, b_form, m, n, k, alpha, a, a_type, a_lead, 0, b, b_type, b_lead, 0, beta, c,
                                    c_type, c_lead, 0, 1, compute, algorithm);
}

#define KERNELGATE_PRODUCTS(letter, T, type)                                                                                   \
  inline cublasStatus_t cublas##letter##gemmStridedBatched(                                                                    \
      cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, int m, int n, int k, const T* alpha,         \
      const T* a, int a_lead, long long a_step, const T* b, int b_lead, long long b_step, const T* beta, T* c, int c_lead,    \
      long long c_step, int batch) {                                                                                           \
    return cublasGemmStridedBatchedEx(handle, a_form, b_form, m, n, k, alpha, a, type, a_lead, a_step, b, type, b_lead,       \
                                      b_step, beta, c, type, c_lead, c_step, batch, type, CUBLAS_GEMM_DEFAULT);               \
  }                                                                                                                            \
  inline cublasStatus_t cublas##letter##gemm(cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, int m, \
                                             int n, int k, const T* alpha, const T* a, int a_lead, const T* b, int b_lead,     \
                                             const T* beta, T* c, int c_lead) {                                                \
    return cublas##letter##gemmStridedBatched(handle, a_form, b_form, m, n, k, alpha, a, a_lead, 0, b, b_lead, 0, beta, c,    \
                                              c_lead, 0, 1);                                                                   \
  }
KERNELGATE_PRODUCTS(S, float, CUDA_R_32F)
KERNELGATE_PRODUCTS(D, double, CUDA_R_64F)
KERNELGATE_PRODUCTS(H, __half, CUDA_R_16F)
