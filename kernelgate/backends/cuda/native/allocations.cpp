// Knows where each tensor lies, also one that only C++ has seen. One copy serves all extensions of a process.
#include <c10/core/CPUAllocator.h>

#include <cstdlib>
#include <map>
#include <mutex>

namespace {

constexpr size_t ALIGNMENT = 256;  // as on a GPU
std::mutex lock;
auto& sizes = *new std::map<uintptr_t, size_t>;  // never destroyed, since tensors are freed until the very end

void release(void* memory) {
  std::lock_guard<std::mutex> held(lock);
  sizes.erase(reinterpret_cast<uintptr_t>(memory));
  std::free(memory);
}

struct Recording : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    void* memory = nullptr;
    TORCH_CHECK(!size || !posix_memalign(&memory, ALIGNMENT, size), "DefaultCPUAllocator: can't allocate memory");
    std::lock_guard<std::mutex> held(lock);
    if (memory) sizes[reinterpret_cast<uintptr_t>(memory)] = size;
    return {memory, memory, release, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
};

}  // namespace

extern "C" {

int64_t (*kernelgate_host)(const char* name, const int64_t* values, int count);

void kernelgate_record() {
  static auto* recording = new Recording;
  c10::SetCPUAllocator(recording, UINT8_MAX);
}

// The start and the size of the last allocation that starts at or before the address.
void kernelgate_allocation(uintptr_t address, uint64_t* found) {
  std::lock_guard<std::mutex> held(lock);
  auto after = sizes.upper_bound(address);
  if (after != sizes.begin()) --after, found[0] = after->first, found[1] = after->second;
}
}
