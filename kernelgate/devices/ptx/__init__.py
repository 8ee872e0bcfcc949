"""An emulator of PTX, the code that CUDA C++ and Triton compile to. docs/contributing/emulator.md explains it."""
