"""All that differs between a CPU and a CUDA device."""

import contextlib
import itertools
import os
import platform
import re
import warnings
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from kernelgate.report import Precision
from kernelgate.runtimes import cuda


def describe(wanted: str) -> dict[str, Any]:
    """Runs in the fork server, so it must not start CUDA."""
    has_gpu = torch.cuda.is_available()
    if wanted == "cuda" and not has_gpu:
        raise SystemExit(f"the device is cuda, but torch {torch.__version__} finds no GPU")
    device = "cuda" if has_gpu and wanted != "cpu" else "cpu"
    versions = {"python": platform.python_version()}
    for package in ("kernelgate", "torch", "triton"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    found = cuda.describe() if device == "cuda" else {"model": _cpu_model(), "device_id": "cpu"}
    return {"device": device, "hardware": slug(found.pop("model")), "versions": versions} | found


def slug(model: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)|@.*", "", model.lower())))[:64].strip("-")


def _cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*:\s*(.+)", info.read_text()) if info.exists() else None
    return found[1] if found else f"cpu {platform.machine()}"


def configure(device: str, threads: int, precision: Precision = "full") -> None:
    torch.set_num_threads(threads)
    if device == "cuda":
        cuda.start()
    set_precision(device, precision)


def set_precision(device: str, precision: Precision) -> None:
    if device == "cuda":
        cuda.set_precision(precision)


def seed(value: int) -> None:
    """`torch.manual_seed` formats a stack trace for each kind of device that is absent."""
    torch.default_generator.manual_seed(value)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(value)


def poison_empty_tensors(on: bool) -> None:
    """Deterministic mode fills `torch.empty` with NaN, which exposes output that was never written."""
    if on != torch.are_deterministic_algorithms_enabled():
        warnings.filterwarnings("ignore", message=".*does not have a deterministic implementation.*")
        torch.use_deterministic_algorithms(on, warn_only=True)


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def fault() -> str | None:
    return cuda.fault() if torch.cuda.is_initialized() else None


def release_memory() -> None:
    """Torch keeps the GPU memory that it has freed, and the job's other processes need it."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


class Stopwatch:
    """The process's own clock. On a GPU, a call starts on an idle device with a cold L2 cache."""

    def __init__(self, device: str) -> None:
        self._on_gpu = device == "cuda"

    def start(self) -> Any:
        if self._on_gpu:
            cuda.flush_cache()
        return self.lap()

    def lap(self) -> Any:
        return cuda.mark(wait=False) if self._on_gpu else perf_counter()

    def stop(self) -> Any:
        return cuda.mark(wait=True) if self._on_gpu else perf_counter()

    def seconds(self, earlier: Any, later: Any) -> float:
        return max(0.0, cuda.seconds_between(earlier, later) if self._on_gpu else later - earlier)


def peak_bytes(device: str, call: Callable[[], object]) -> int:
    """The most that torch's allocator holds during the call, beyond what it held before."""
    if device == "cuda":
        return cuda.peak_bytes(call)
    with _without_stderr(), torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
    events = profile.kineto_results.events() if profile.kineto_results else []
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return max(itertools.accumulate((size for _, size in changes), initial=0))


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """The profiler would write into the submission's log."""
    log = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(log, 2)
        os.close(log)
