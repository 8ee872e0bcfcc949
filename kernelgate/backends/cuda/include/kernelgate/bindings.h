// What a Python module needs. This is the header that is precompiled.
#pragma once
#include "standard.h"
#include "tensors.h"

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
