"""Every call that only a GPU can answer. It is kept thin, since tests without a GPU do not reach it."""

import contextlib
import ctypes
import functools
import os
import subprocess
from collections.abc import Callable
from typing import Any

import torch

from kernelgate.report import Precision

# The reference, the submission and the baselines are separate processes on one GPU.
MEMORY_SHARE = 0.4


def describe() -> dict[str, Any]:
    """From nvidia-smi, because the fork server must not start CUDA."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["nvidia-smi", "--query-gpu=uuid,memory.total,name", "--format=csv,noheader,nounits", f"--id={first}"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True).stdout
        uuid, memory_mb, model = answer.strip().split(", ", 2)
    except (OSError, subprocess.SubprocessError, ValueError):
        return {"model": "cuda", "device_id": f"gpu-{first}"}
    # A GPU that shares the host's memory reports none of its own.
    share = {"device_memory_mb": int(MEMORY_SHARE * int(memory_mb))} if memory_mb.isdecimal() else {}
    return {"model": model, "device_id": uuid} | share


def start() -> None:
    torch.cuda.init()
    torch.cuda.set_per_process_memory_fraction(MEMORY_SHARE)
    # On its own thread, a backward pass would escape the tracing of branches, and add a hand-over to every time.
    torch.autograd.set_multithreading_enabled(False)


def set_precision(precision: Precision) -> None:
    """By default cuDNN uses TF32, and cuBLAS adds partial sums in half precision."""
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "full"
    matmul.allow_fp16_reduced_precision_reduction = precision == "input"
    matmul.allow_bf16_reduced_precision_reduction = precision == "input"


def fault() -> str | None:
    """The error after which this process can no longer use the GPU, if it has met one."""
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        return str(error).splitlines()[0].removeprefix("CUDA error: ")
    return None


def flush_cache() -> None:
    with contextlib.suppress(OSError, AttributeError):
        _driver().cuCtxResetPersistingL2Cache()  # lines that a kernel has pinned would outlast the flush
    _cache_filler().zero_()
    torch.cuda.synchronize()


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def _cache_filler() -> torch.Tensor:
    return torch.empty(2 * torch.cuda.get_device_properties(0).L2_cache_size, dtype=torch.uint8, device="cuda")


def mark(*, wait: bool) -> torch.cuda.Event:
    """An event sees only its own stream, so `wait` first waits for all the others."""
    if wait:
        torch.cuda.synchronize()
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def seconds_between(earlier: torch.cuda.Event, later: torch.cuda.Event) -> float:
    later.synchronize()
    return float(earlier.elapsed_time(later)) / 1000


def peak_bytes(call: Callable[[], object]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before
