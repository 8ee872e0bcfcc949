"""All that differs between a CPU and a CUDA device."""

import contextlib
import os
import platform
import re
import subprocess
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import torch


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
    model = _gpu_model() if device == "cuda" else _cpu_model()
    return {"device": device, "hardware": slug(model), "versions": versions}


def slug(model: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)|@.*", "", model.lower())))[:64].strip("-")


def _cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*:\s*(.+)", info.read_text()) if info.exists() else None
    return found[1] if found else f"cpu {platform.machine()}"


def _gpu_model() -> str:
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", f"--id={first}"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return "cuda"


def configure(device: str, threads: int) -> None:
    torch.set_num_threads(threads)
    if device == "cuda":
        torch.cuda.init()
        torch.backends.cudnn.allow_tf32 = False  # on by default, which would make the reference inexact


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
