// The one way from an extension to ../../runtime.py.
#pragma once
#include <cstdint>

extern "C" int64_t (*kernelgate_host)(const char* name, const int64_t* values, int count);

template <class... Values>
inline int64_t kernelgate_ask(const char* name, Values... values) {
  const int64_t all[] = {(int64_t)values..., 0};
  return kernelgate_host(name, all, sizeof...(values));
}
