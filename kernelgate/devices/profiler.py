"""Torch's profiler, which sees allocations on a CPU and, through CUPTI, kernels on a GPU."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch


class Trace:
    """It runs from when it is made."""

    def __init__(self, **options: Any) -> None:
        self._profile = torch.autograd.profiler.profile(use_kineto=True, **options)
        with _without_stderr():
            self._profile.__enter__()

    def end(self) -> list[Any]:
        with _without_stderr():
            self._profile.__exit__(None, None, None)
        return list(self._profile.kineto_results.events()) if self._profile.kineto_results else []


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
