"""The cards that a stand-in can be, by the target that Triton compiles for."""

import uuid
from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    """Under the names that `torch.cuda.get_device_properties` uses."""

    name: str
    major: int
    minor: int
    multi_processor_count: int
    total_memory: int
    L2_cache_size: int
    shared_memory_per_block_optin: int  # more is no compile error; it fails at launch
    max_threads_per_multi_processor: int
    memory_clock_rate: int  # kHz
    memory_bus_width: int
    clock_rate: int = 1_700_000  # about right for each
    warp_size: int = 32
    max_threads_per_block: int = 1024
    regs_per_multiprocessor: int = 65_536
    shared_memory_per_block: int = 49_152
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    pci_bus_id: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0
    uuid: object = uuid.UUID(int=0)

    @property
    def shared_memory_per_multiprocessor(self) -> int:
        return self.shared_memory_per_block_optin + 1024

    @property
    def max_blocks_per_multi_processor(self) -> int:
        return {86: 16, 89: 24, 120: 24}.get(self.arch, 32)

    @property
    def gcnArchName(self) -> str:
        return self.name

    @property
    def arch(self) -> int:
        return 10 * self.major + self.minor


_MIB = 2**20
CARDS = {
    "sm_80": Card("NVIDIA A100-SXM4-80GB", 8, 0, 108, 81_920 * _MIB, 40 * _MIB, 166_912, 2048, 1_593_000, 5120),
    "sm_86": Card("NVIDIA A10", 8, 6, 72, 23_028 * _MIB, 6 * _MIB, 101_376, 1536, 6_251_000, 384),
    "sm_89": Card("NVIDIA L40S", 8, 9, 142, 46_068 * _MIB, 96 * _MIB, 101_376, 1536, 9_001_000, 384),
    "sm_90": Card("NVIDIA H100 80GB HBM3", 9, 0, 132, 81_559 * _MIB, 50 * _MIB, 232_448, 2048, 2_619_000, 5120),
    "sm_100": Card("NVIDIA B200", 10, 0, 148, 183_359 * _MIB, 126 * _MIB, 232_448, 2048, 3_996_000, 7680),
    "sm_120": Card("NVIDIA GeForce RTX 5090", 12, 0, 170, 32_607 * _MIB, 96 * _MIB, 101_376, 1536, 14_001_000, 512),
}
USUAL = CARDS["sm_90"]
