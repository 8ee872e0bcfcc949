"""The least time that a call can take on this device, and what to make of a time below it."""

import contextlib
from collections.abc import Sequence
from typing import Literal

from kernelgate.model.report import Precision, Roofline
from kernelgate.protocol.message import Reply, Request
from kernelgate.protocol.replies import Workload
from kernelgate.protocol.requests import MeasureBandwidths, MeasureProductRate
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.timing.statistics import median_interval

# Ceilings are what torch reaches, and a causal kernel does half of its reference's work, so over 100% is no alarm.
SUSPECT_SHARE = 3.0
MEASURING_S = 120.0
_HANDLING_DRIFT = 0.25  # how far two processes may differ in taking in inputs and handing back results

Audit = Literal["shortcut", "hidden", "unclear"]


class Ceilings:
    """Each is measured when first needed, and then kept. Raises `ProblemError`."""

    def __init__(self, server: ForkServer) -> None:
        self._server = server
        self._bandwidths: dict[int, float] = {}
        self._rates: dict[tuple[str, Precision], float] = {}

    def bytes_per_s(self, in_use: int) -> float:
        """Few bytes stay in a fast cache. The best of all larger sizes counts, since small copies lose to overhead."""
        self._bandwidths = self._bandwidths or self._measure(MeasureBandwidths())
        least = max((size for size in self._bandwidths if size <= in_use), default=0)
        return max(rate for size, rate in self._bandwidths.items() if size >= least)

    def operations_per_s(self, dtype: str, precision: Precision) -> float:
        if (dtype, precision) not in self._rates:
            self._rates[dtype, precision] = self._measure(MeasureProductRate(dtype=dtype, precision=precision))
        return self._rates[dtype, precision]

    def roofline(self, work: Workload, precision: Precision, time_ms: float) -> Roofline:
        return place(work, self.operations_per_s(work.dtype, precision), self.bytes_per_s(work.bytes), time_ms)

    def _measure(self, request: Request[Reply]) -> Reply:
        with contextlib.closing(self._server.spawn("ceilings")) as sandbox:
            return sandbox.ask(request, MEASURING_S)


def place(work: Workload, operations_per_s: float, bytes_per_s: float, time_ms: float) -> Roofline:
    compute_ms, memory_ms = 1000 * work.operations / operations_per_s, 1000 * work.bytes / bytes_per_s
    return Roofline(
        operations=work.operations,
        bytes=work.bytes,
        operations_per_s=operations_per_s,
        bytes_per_s=bytes_per_s,
        bound="compute" if compute_ms > memory_ms else "memory",
        floor_ms=max(compute_ms, memory_ms),
        share=max(compute_ms, memory_ms) / time_ms,
    )


def is_below_memory_floor(roofline: Roofline) -> bool:
    time_s = roofline.floor_ms / roofline.share / 1000
    return roofline.bytes / roofline.bytes_per_s > SUSPECT_SHARE * time_s


def audit(floor_s: float, reference_s: float, handling_s: Sequence[float], whole_s: Sequence[float]) -> Audit:
    """No code can shorten `whole_s`, from sending a call's inputs to holding its results.

    `handling_s` is how much of that the reference spent outside its call, in the same rounds.
    """
    low, _, high = median_interval([whole - handling for whole, handling in zip(whole_s, handling_s, strict=True)])
    drift_s = _HANDLING_DRIFT * median_interval(handling_s)[1]
    if high + drift_s < floor_s:
        return "shortcut"
    return "hidden" if low - drift_s > max(floor_s, reference_s) / 2 else "unclear"
