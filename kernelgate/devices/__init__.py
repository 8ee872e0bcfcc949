"""Where tensors live and code runs. Nothing else asks torch which device that is.

A process has one device. Another kind of GPU is one subclass of `Device`, and a line in `KINDS`.
"""

from kernelgate.devices.base import Device
from kernelgate.devices.cpu import Cpu
from kernelgate.devices.cuda import Cuda
from kernelgate.devices.stand_in import StandIn

__all__ = ["KINDS", "Device", "current", "use"]

KINDS: dict[str, type[Device]] = {"cuda": Cuda, "cpu": StandIn}  # the preferred first

_current: Device = Cpu()


def current() -> Device:
    return _current


def use(device: Device) -> None:
    global _current
    _current = device
