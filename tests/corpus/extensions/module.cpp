#include <torch/extension.h>

torch::Tensor run(torch::Tensor input, std::string way);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
