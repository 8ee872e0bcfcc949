"""Each PTX instruction as steps of the machine, one file for each family."""

from kernelgate.devices.ptx.instructions import conversions, floats, integers, matrices, memory, warps
from kernelgate.devices.ptx.instructions.table import TABLE, translate

__all__ = ["TABLE", "conversions", "floats", "integers", "matrices", "memory", "translate", "warps"]
