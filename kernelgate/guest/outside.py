"""The stand-in for a GPU, in a process of the user's own."""

import functools

from kernelgate import backends
from kernelgate.devices import stand_in
from kernelgate.model.settings import JudgeSettings, validated


@functools.cache
def stand_in_gpu() -> None:
    """If there is no GPU, let this process import and call code that expects one. It cannot be undone."""
    if stand_in.is_needed():
        for backend in backends.every():
            backend.warm_up(on_cpu=True, interpret=True)
        stand_in.install(validated(JudgeSettings).triton_target)
