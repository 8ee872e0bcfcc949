"""What the fork server finds out about the machine."""

from typing import Literal

from pydantic import BaseModel

# Of a GPU's memory, for each side. Buffers that are shared count in it, and the rest is for CUDA's contexts.
SIDE_SHARE = 0.47  # of the device's memory


class Hardware(BaseModel):
    device: Literal["cpu", "cuda"]
    model: str
    device_id: str  # which one of this machine's
    memory_mb: int = 0  # of a GPU's own


class Machine(BaseModel):
    hardware: Hardware
    gpu_trouble: str | None = None  # why a GPU that is there is not used
    versions: dict[str, str]
    namespaces: bool
    private_root: bool
    landlock_abi: int
