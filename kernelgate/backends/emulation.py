"""Running a launch on the emulator: within the call's budget, and with its faults as findings."""

from collections.abc import Callable

import numpy as np
import torch

from kernelgate.backends import watch
from kernelgate.backends.samples import Sample
from kernelgate.devices.ptx import findings, luck
from kernelgate.devices.ptx.launch import Launch, Run
from kernelgate.devices.ptx.machine import Event, Kind
from kernelgate.devices.stand_in import sight
from kernelgate.model.codes import Reason
from kernelgate.model.kernels import CompiledKernel, Traffic
from kernelgate.protocol.faults import FaultError

WORK_PER_OPERATION = 4_000  # the machine's work that takes as long as one operation of Triton's interpreter
SECTOR_BYTES = 32
SAMPLED_SHARE = 4  # of the budget, a sample takes one part in so many

Locate = Callable[[str, int], tuple[str | None, int | None]]
_cleared: set[object] = set()


def run(launch: Launch, kernel: CompiledKernel, locate: Locate) -> None:
    now = watch.current
    if now.skips_launch():
        return
    now.check_in()
    budget = (now.budget - now.work) * WORK_PER_OPERATION
    with Run(launch, luck.drawn(launch, now.turn)) as first:
        is_whole = _run_blocks(launch, first, budget)
        now.work += 1 + first.tally.work // WORK_PER_OPERATION
        fault = first.tally.fault
        if fault.kind == Kind.OVER_BUDGET or not (is_whole or fault.kind or now.may_sample):
            now.stop(now.fault_here(Reason.TOO_LARGE, f"{now.doing} is too large to run without a GPU"))
        _record(launch, first, kernel)
        if is_whole or (fault.kind and first.tally.work < luck.SMALL_WORK):
            fault = luck.Inquiry(launch, first, now.on_progress).culprit(_cleared) or fault
        elif not fault.kind:
            now.sample = Sample(launch, first)
    if fault.kind:
        now.stop(_fault(launch, fault, locate))


def _run_blocks(launch: Launch, run: Run, budget: int) -> bool:
    """All of them if they fit the budget, which the first and the last suggest. Returns whether they did."""
    now, threads, order = watch.current, torch.get_num_threads(), luck.in_order(launch, run.luck)
    if launch.blocks > 2 * threads and not launch.program.is_ordered:
        run.run([order[0], order[-1]], 1, budget, now.on_progress)
        order, each = order[1:-1], run.tally.work // 2 + 1
        if each * launch.blocks > budget:
            chosen = _sample(launch, budget // SAMPLED_SHARE // each, now.turn) if now.may_sample else []
            run.run(chosen, threads, budget, now.on_progress)
            return False
    run.run(order, threads, budget, now.on_progress)
    return not run.tally.fault.kind


def _sample(launch: Launch, count: int, seed: int) -> list[int]:
    """The corners of the grid, the blocks at which offsets would pass 2^31 if they grow evenly, and some others."""
    ends = [[0, size - 1] for size in launch.grid]
    chosen = np.ravel_multi_index(np.ix_(*ends), launch.grid, order="F").ravel().tolist()
    for region in launch.regions:
        for limit in (limit for limit in (2**31, 2**32, 2**33) if limit < region.size):  # of bytes, halves or words
            at = launch.blocks * limit // region.size
            chosen += [at - 1, at, at + 1]
    chosen += np.random.default_rng(seed).integers(launch.blocks, size=count).tolist()
    return [block for block in dict.fromkeys(chosen) if 0 < block < launch.blocks - 1][:count]


def _record(launch: Launch, run: Run, kernel: CompiledKernel) -> None:
    now, tally = watch.current, run.tally
    if launch.program.is_ordered:
        now.notes.add(f"{launch.name} orders its threads with atomics and fences, so it was not checked for races")
    elif tally.unshadowed:
        now.notes.add(f"a tensor that {launch.name} writes was too large to be checked for races")
    traffic = Traffic(
        moved_bytes=tally.sectors * SECTOR_BYTES,
        least_bytes=tally.distinct_sectors * SECTOR_BYTES,
        uncoalesced=tally.uncoalesced / max(1, tally.requests),
        bank_conflicts=tally.bank_conflicts / max(1, tally.shared_requests),
    )
    share = findings.occupancy(sight.now.card, int(np.prod(launch.block)), kernel.registers, kernel.shared_bytes)
    now.kernels.append(kernel.model_copy(update={"traffic": traffic, "occupancy": kernel.occupancy or share}))


def _fault(launch: Launch, event: Event, locate: Locate) -> FaultError:
    def place(site: int) -> tuple[str | None, int | None]:
        line = launch.program.sites[site] if site >= 0 else None
        return locate(*line) if line else watch.current.here()

    kind, message = findings.describe(launch, event, ":".join(map(str, place(event.other_site))))
    return FaultError(kind, message, *place(event.site))
