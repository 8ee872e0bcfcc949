"""What is known of a kernel without a clock."""

from pydantic import BaseModel

from kernelgate.model.text import Text


class Traffic(BaseModel):
    """Of a kernel's largest launch on the emulator."""

    moved_bytes: int  # to and from global memory, as if there were no cache
    least_bytes: int  # if each were read once and written once
    uncoalesced: float  # the share of a warp's global accesses that move over twice what they need
    bank_conflicts: float  # the share of its shared accesses that have one


class CompiledKernel(BaseModel):
    """One variant of a kernel, compiled for a GPU that is not there."""

    name: Text
    variant: Text
    target: Text
    registers: int
    spilled_bytes: int
    shared_bytes: int
    occupancy: float | None = None
    traffic: Traffic | None = None

    @property
    def weight(self) -> tuple[int, int]:
        return (self.traffic.least_bytes, -self.traffic.moved_bytes) if self.traffic else (-1, 0)


def heaviest(kernels: list[CompiledKernel]) -> list[CompiledKernel]:
    """Each variant once, with its largest launch."""
    best: dict[object, CompiledKernel] = {}
    for kernel in kernels:
        key = kernel.name, kernel.variant
        best[key] = max(best.get(key, kernel), kernel, key=lambda each: (each.weight, each.registers))
    return list(best.values())
