// Comes before torch's headers, and card.h after them. In between, `is_cpu` has another name.
#pragma once
#define is_cpu kernelgate_is_on_card

#include <ATen/core/DeprecatedTypePropertiesRegistry.h>
#include <ATen/core/Generator.h>
#include <c10/core/Storage.h>
#include <c10/core/TensorOptions.h>

// `x.type()` has no `is_cpu`, so it is given one.
#define is_cuda() kernelgate_is_on_card() const { return true; } bool is_cuda()
#include <ATen/core/DeprecatedTypeProperties.h>
#undef is_cuda

#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>
