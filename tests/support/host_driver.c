/* The driver's calls for sharing memory, on the host's memory. It has one device, numbered 3. */
#define _GNU_SOURCE
#include <cuda.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#define UNIT (2 << 20)
#define REQUIRE(condition) if (!(condition)) return CUDA_ERROR_INVALID_VALUE
#define IS_OURS(place) ((place).type == CU_MEM_LOCATION_TYPE_DEVICE && (place).id == 3)

int outstanding; /* handles, reservations and mappings */

CUresult cuMemGetAllocationGranularity(size_t *unit, const CUmemAllocationProp *wanted,
                                       CUmemAllocationGranularity_flags option) {
  REQUIRE(option == CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  *unit = UNIT;
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *wanted,
                     unsigned long long flags) {
  REQUIRE(wanted->type == CU_MEM_ALLOCATION_TYPE_PINNED && IS_OURS(wanted->location) && size % UNIT == 0 && !flags);
  REQUIRE(wanted->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  REQUIRE(!wanted->win32HandleMetaData && !wanted->allocFlags.compressionType && !wanted->allocFlags.usage);
  if (size > 1 << 30) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = memfd_create("device", 0);
  outstanding++;
  return ftruncate(*handle, size);
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                                      unsigned long long flags) {
  REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags);
  *(int *)fd = dup(handle);
  return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd, CUmemAllocationHandleType type) {
  REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  *handle = dup((int)(uintptr_t)fd);
  outstanding++;
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  outstanding--;
  return close(handle);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr near,
                             unsigned long long flags) {
  REQUIRE(!alignment && !near && !flags);
  *address = (CUdeviceptr)mmap(0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  outstanding++;
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  REQUIRE(!offset && !flags);
  REQUIRE(mmap((void *)address, size, PROT_NONE, MAP_SHARED | MAP_FIXED, handle, 0) != MAP_FAILED);
  outstanding++;
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
  REQUIRE(count == 1 && IS_OURS(access->location) && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  return mprotect((void *)address, size, PROT_READ | PROT_WRITE);
}

CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  outstanding--;
  return mprotect((void *)address, size, PROT_NONE);
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  outstanding--;
  return munmap((void *)address, size);
}
