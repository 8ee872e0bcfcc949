// In place of CUDA's runtime library. Work is done when it is queued, so streams and events have nothing to do.
#include <cuda_runtime_api.h>

#include <cstring>

#include "kernelgate/host.h"

namespace {

thread_local struct {
  dim3 grid, block;
  size_t shared;
} pushed;
cudaError_t last_error;

cudaError_t status(int64_t code) { return code ? last_error = cudaError_t(code) : cudaSuccess; }

template <class To, class From>
cudaError_t give(To* to, From value) {
  return *to = To(value), cudaSuccess;
}

int64_t fact(const char* name) { return kernelgate_ask("fact", name); }

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) { return kernelgate_ask("add_image", wrapper), static_cast<void**>(wrapper); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterFunction(void** image, const char* stub, char*, const char* name, int, uint3*, uint3*, dim3*, dim3*, int*) {
  kernelgate_ask("add_symbol", image, stub, name);
}
void __cudaRegisterVar(void** image, char* stub, char*, const char* name, int, size_t, int, int) {
  kernelgate_ask("add_symbol", image, stub, name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, CUstream_st*) { return pushed = {grid, block, shared}, 0; }
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void* stream) {
  *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared;
  return give(static_cast<void**>(stream), nullptr);
}
cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments, size_t shared, cudaStream_t) {
  return status(kernelgate_ask("launch", stub, arguments, shared, grid.x, grid.y, grid.z, block.x, block.y, block.z));
}
cudaError_t __cudaGetKernel(const void** kernel, const void* stub) { return give(kernel, stub); }
cudaError_t __cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments, size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(stub, grid, block, arguments, shared, stream);
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return attribute == cudaFuncAttributeMaxDynamicSharedMemorySize ? status(kernelgate_ask("allow_shared", stub, value)) : cudaSuccess;
}
cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  int64_t needs[4] = {};
  cudaError_t found = status(kernelgate_ask("needs", stub, needs));
  *attributes = {};
  attributes->numRegs = needs[0], attributes->sharedSizeBytes = needs[1];
  attributes->maxThreadsPerBlock = needs[2], attributes->maxDynamicSharedSizeBytes = needs[3];
  attributes->ptxVersion = attributes->binaryVersion = fact("arch");
  return found;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* stub, int threads, size_t shared, unsigned) {
  return give(blocks, kernelgate_ask("resident_blocks", stub, threads, shared));
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* stub, int threads, size_t shared) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, stub, threads, shared, 0);
}

cudaError_t cudaGetDevice(int* device) { return give(device, 0); }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) { return give(value, kernelgate_ask("attribute", attribute)); }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  *card = {};
  std::strcpy(card->name, reinterpret_cast<const char*>(fact("name")));
  card->major = fact("major"), card->minor = fact("minor"), card->warpSize = fact("warp_size");
  card->multiProcessorCount = fact("multi_processor_count"), card->totalGlobalMem = fact("total_memory");
  card->l2CacheSize = fact("L2_cache_size"), card->totalConstMem = 1 << 16, card->memoryBusWidth = fact("memory_bus_width");
  card->regsPerBlock = card->regsPerMultiprocessor = fact("regs_per_multiprocessor");
  card->sharedMemPerBlock = fact("shared_memory_per_block"), card->sharedMemPerBlockOptin = fact("shared_memory_per_block_optin");
  card->sharedMemPerMultiprocessor = fact("shared_memory_per_multiprocessor");
  card->maxThreadsPerBlock = fact("max_threads_per_block"), card->maxThreadsPerMultiProcessor = fact("max_threads_per_multi_processor");
  card->maxBlocksPerMultiProcessor = fact("max_blocks_per_multi_processor");
  for (int axis = 0; axis < 3; ++axis) {
    card->maxThreadsDim[axis] = kernelgate_ask("attribute", cudaDevAttrMaxBlockDimX + axis);
    card->maxGridSize[axis] = kernelgate_ask("attribute", cudaDevAttrMaxGridDimX + axis);
  }
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t size) { return status(kernelgate_ask("allocate", memory, size)); }
cudaError_t cudaMallocAsync(void** memory, size_t size, cudaStream_t) { return cudaMalloc(memory, size); }
cudaError_t cudaMallocManaged(void** memory, size_t size, unsigned) { return cudaMalloc(memory, size); }
cudaError_t cudaHostAlloc(void** memory, size_t size, unsigned) { return cudaMalloc(memory, size); }
cudaError_t cudaMallocHost(void** memory, size_t size) { return cudaMalloc(memory, size); }
cudaError_t cudaFree(void* memory) { return status(kernelgate_ask("free", memory)); }
cudaError_t cudaFreeAsync(void* memory, cudaStream_t) { return cudaFree(memory); }
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }
cudaError_t cudaMemset(void* memory, int byte, size_t size) {
  if (int64_t refused = kernelgate_ask("check_range", memory, size)) return status(refused);
  return std::memset(memory, byte, size), cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* memory, int byte, size_t size, cudaStream_t) { return cudaMemset(memory, byte, size); }
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) {
  if (int64_t refused = kernelgate_ask("check_range", to, size) | kernelgate_ask("check_range", from, size)) return status(refused);
  return std::memmove(to, from, size), cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t) { return cudaMemcpy(to, from, size, kind); }
cudaError_t cudaGetSymbolAddress(void** memory, const void* stub) { return status(kernelgate_ask("symbol", memory, stub, 0)); }
cudaError_t cudaMemcpyToSymbol(const void* stub, const void* from, size_t size, size_t offset, cudaMemcpyKind kind) {
  char* memory;
  if (int64_t refused = kernelgate_ask("symbol", &memory, stub, offset + size)) return status(refused);
  return cudaMemcpy(memory + offset, from, size, kind);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* stub, const void* from, size_t size, size_t offset, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyToSymbol(stub, from, size, offset, kind);
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* stub, size_t size, size_t offset, cudaMemcpyKind kind) {
  char* memory;
  if (int64_t refused = kernelgate_ask("symbol", &memory, stub, offset + size)) return status(refused);
  return cudaMemcpy(to, memory + offset, size, kind);
}

cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return give(event, nullptr); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return give(event, nullptr); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaGetLastError() {
  cudaError_t error = last_error;
  return last_error = cudaSuccess, error;
}
const char* cudaGetErrorString(cudaError_t error) { return error == cudaSuccess ? "no error" : "invalid argument"; }
const char* cudaGetErrorName(cudaError_t error) { return error == cudaSuccess ? "cudaSuccess" : "cudaErrorInvalidValue"; }
}
