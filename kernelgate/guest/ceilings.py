"""The guest that measures what the device can do. It runs no uploaded code."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.model.report import Rule
from kernelgate.protocol import requests
from kernelgate.sandbox.channel import Channel

TRIES = 7
SHORTEST_TRY_S, LONGEST_PRODUCT_S = 0.002, 0.004
SMALLEST_COPY = 2**16
SMALLEST_MATRIX, LARGEST_MATRIX = 128, 8192


class CeilingGuest:
    def __init__(self, root: Path, channel: Channel) -> None:
        self._device = devices.current()

    def bandwidths(self, request: requests.MeasureBandwidths) -> dict[int, float]:
        buffer = torch.ones(self._device.last_cache_bytes // 4, device=self._device.name)
        rates, size = {}, SMALLEST_COPY
        while size <= buffer.nbytes:
            whole = buffer[: size // 4]
            rates[size] = size / min(_best_s(torch.neg_, whole) / 2, _best_s(Tensor.copy_, *whole.chunk(2)))
            size *= 4
        return rates

    def product_rate(self, request: requests.MeasureProductRate) -> float:
        self._device.follow(Rule(precision=request.precision))
        return product_rate(request.dtype)


@functools.cache
def product_rate(dtype: str) -> float:
    given = getattr(torch, dtype)
    if given.itemsize == 1:  # torch.mm takes no float8, which runs at twice the rate of 16 bits
        return 2 * product_rate("bfloat16")
    wide = torch.float64 if given == torch.float64 else torch.float32
    return max(_product_rate(candidate) for candidate in {given, wide})


def _product_rate(dtype: torch.dtype) -> float:
    best, size, seconds = 0.0, SMALLEST_MATRIX, 0.0
    with contextlib.suppress(RuntimeError):  # a dtype that this device lacks
        while size <= LARGEST_MATRIX and seconds < LONGEST_PRODUCT_S:
            matrix = torch.randn(size, size, device=devices.current().name).to(dtype)  # zeros run faster on a GPU
            seconds = _best_s(torch.mm, matrix, matrix)
            best, size = max(best, 2 * size**3 / seconds), 2 * size
    return best


def _best_s(function: Callable[..., object], *operands: Tensor) -> float:
    def seconds(calls: int) -> float:
        clock = devices.current().clock(traced=False)
        clock.start()
        for _ in range(calls):
            function(*operands)
        clock.stop()
        devices.current().synchronize()
        return clock.read().forward_s / calls

    seconds(1)
    calls = 1 + int(SHORTEST_TRY_S / seconds(1))
    return min(seconds(calls) for _ in range(TRIES))
