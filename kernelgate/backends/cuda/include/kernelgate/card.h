// From here on, code takes tensors in the host's memory to be on the card.
#pragma once
#undef is_cpu
#define is_cuda() kernelgate_is_on_card()
#define is_cpu() is_xla()
#define kCUDA kCPU
#define CUDA CPU
