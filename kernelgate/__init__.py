"""kernelgate checks that a kernel equals its PyTorch reference. The names in `__all__` are its public API."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernelgate.client.http import Client
    from kernelgate.guest.outside import stand_in_gpu
    from kernelgate.local import verify
    from kernelgate.model.errors import KernelgateError, ServiceError, UsageError
    from kernelgate.model.fusions import fusion
    from kernelgate.model.report import Progress, Report
    from kernelgate.rewards import evaluate, reward
    from kernelgate.suites.local import score_suite

__all__ = [
    "Client",
    "KernelgateError",
    "Progress",
    "Report",
    "ServiceError",
    "UsageError",
    "evaluate",
    "fusion",
    "reward",
    "score_suite",
    "stand_in_gpu",
    "verify",
]

# Imported on first use, so that a submission's `import kernelgate` costs nothing.
_HOMES = {
    "Client": "client.http",
    "evaluate": "rewards",
    "reward": "rewards",
    "fusion": "model.fusions",
    "verify": "local",
    "Progress": "model.report",
    "Report": "model.report",
    "score_suite": "suites.local",
    "stand_in_gpu": "guest.outside",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'kernelgate' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kernelgate.{_HOMES.get(name, 'model.errors')}"), name)
