"""The host that measures what the device can do. It runs no uploaded code."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from kernelgate.report import Precision
from kernelgate.runtimes import device
from kernelgate.sandbox.channel import Channel

TRIES = 7
SHORTEST_TRY_S, LONGEST_PRODUCT_S = 0.002, 0.004
SMALLEST_COPY = 2**16
LARGEST_COPY = {"cpu": 2**26, "cuda": 2**30}  # beyond the last cache
SMALLEST_MATRIX, LARGEST_MATRIX = 128, 8192


class CeilingHost:
    def __init__(self, root: Path, device_name: str, channel: Channel) -> None:
        self._device = device_name

    def bandwidths(self, threads: int) -> dict[int, float]:
        """Bytes read and written in a second, by the bytes in use."""
        device.configure(self._device, threads)
        buffer = torch.ones(LARGEST_COPY[self._device] // 4, device=self._device)
        rates, size = {}, SMALLEST_COPY
        while size <= buffer.nbytes:
            whole = buffer[: size // 4]
            rates[size] = size / min(self._best_s(torch.neg_, whole) / 2, self._best_s(Tensor.copy_, *whole.chunk(2)))
            size *= 4
        return rates

    def product_rate(self, threads: int, dtype: str, precision: Precision) -> float:
        """Operations in a second, in the fastest dtype that a kernel with such inputs may use."""
        device.configure(self._device, threads, precision)
        given = getattr(torch, dtype)
        if given.itemsize == 1:  # torch.mm takes no float8, which runs at twice the rate of 16 bits
            return 2 * self.product_rate(threads, "bfloat16", precision)
        wide = torch.float64 if given == torch.float64 else torch.float32
        return max(self._product_rate(candidate) for candidate in {given, wide})

    def _product_rate(self, dtype: torch.dtype) -> float:
        best, size, seconds = 0.0, SMALLEST_MATRIX, 0.0
        with contextlib.suppress(RuntimeError):  # a dtype that this device lacks
            while size <= LARGEST_MATRIX and seconds < LONGEST_PRODUCT_S:
                matrix = torch.randn(size, size, device=self._device).to(dtype)  # zeros would run faster on a GPU
                seconds = self._best_s(torch.mm, matrix, matrix)
                best, size = max(best, 2 * size**3 / seconds), 2 * size
        return best

    def _best_s(self, function: Callable[..., object], *operands: Tensor) -> float:
        watch = device.Stopwatch(self._device)

        def seconds(calls: int) -> float:
            started = watch.start()
            for _ in range(calls):
                function(*operands)
            return watch.seconds(started, watch.stop()) / calls

        seconds(1)
        calls = 1 + int(SHORTEST_TRY_S / seconds(1))
        return min(seconds(calls) for _ in range(TRIES))
