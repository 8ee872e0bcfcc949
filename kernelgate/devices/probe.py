"""Choosing the device. Starting CUDA would break it in every process that the fork server forks later."""

import contextlib
import json
import os
import select
import signal
from collections.abc import Iterator
from unittest import mock

import torch

from kernelgate.devices import KINDS, Device
from kernelgate.protocol.machine import Hardware

PROBE_TIMEOUT_S = 120


def choose(wanted: str) -> tuple[Hardware, str | None]:
    """The best device that works, and what is wrong with a better one."""
    trouble = None
    for name, kind in KINDS.items():
        if wanted in ("auto", name):
            found = _in_a_throwaway_process(kind) if kind.is_gpu else kind.describe()
            if isinstance(found, Hardware):
                return found, trouble
            trouble = trouble or found
    raise SystemExit(f"the device is {wanted}, but torch {torch.__version__} {trouble or 'finds no GPU'}")


def _in_a_throwaway_process(kind: type[Device]) -> Hardware | str | None:
    """It is not confined, so the driver's helper can also load `nvidia-uvm`, which after a boot is missing."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            found = kind.describe()
            os.write(writing, json.dumps(found and found.model_dump()).encode())
        except BaseException as error:
            os.write(writing, json.dumps(f"cannot use the GPU: {str(error).strip().splitlines()[0][:500]}").encode())
        finally:
            os._exit(0)
    os.close(writing)
    answer = os.read(reading, 2**16) if select.select([reading], [], [], PROBE_TIMEOUT_S)[0] else b""
    os.close(reading)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    said = json.loads(answer) if answer else "cannot use the GPU: starting it crashed or hung"
    return Hardware.model_validate(said) if isinstance(said, dict) else said


@contextlib.contextmanager
def without_counting_gpus(hardware: Hardware) -> Iterator[None]:
    """Imports ask torch whether there is a GPU. For some ids, such as MIG's, it would start CUDA to find out."""
    counting = mock.patch.object(torch._C, "_cuda_getDeviceCount", lambda: 1)
    with counting if hardware.device == "cuda" else contextlib.nullcontext():
        yield
