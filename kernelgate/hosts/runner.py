"""The host that runs a submission, and also the reference when it is the baseline of a timing."""

import contextlib
import gc
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import validate_call
from torch import Tensor

from kernelgate import fusions
from kernelgate.formats.loading import user_code
from kernelgate.formats.reference import load_reference
from kernelgate.formats.submission import load_submission
from kernelgate.hosts.invocation import Invocation, same_bits, split_leaves
from kernelgate.hosts.messages import Call, Damage, Entry, Outcome
from kernelgate.hosts.paths import Paths, unfollowed
from kernelgate.runtimes import device, tensors
from kernelgate.runtimes.triton.watch import Watch, watching
from kernelgate.sandbox.channel import Channel

PROGRESS_INTERVAL_S = 0.25


class RunnerHost:
    def __init__(self, root: Path, device_name: str, channel: Channel) -> None:
        self._root, self._device, self._channel = root, device_name, channel
        self._previous: Invocation | None = None
        self._earlier: list[tuple[str, Tensor, np.ndarray]] = []
        self._staged: list[Invocation] = []
        self._results: list[dict[str, Any]] = []
        self._last_progress = 0.0
        self._paths: Paths | None = None

    def load(self, entry: str | None, wants_module: bool, threads: int, budget: int, follow: bool) -> Entry:
        device.configure(self._device, threads)
        if follow:
            self._paths = Paths(self._root)
            fusions.on_declaration = lambda declared: unfollowed(declared.body)
        with watching(self._watch(budget)):  # some files launch a kernel when they are imported
            self._target = load_submission(self._root, entry, wants_module)
        return Entry(step=self._target.step)

    def load_baseline(self, threads: int) -> Entry:
        device.configure(self._device, threads)
        self._target = load_reference(self._root).target
        return Entry(step=False)

    @validate_call
    def run(self, call: Call, turn: int, budget: int, poison: bool) -> Outcome:
        device.poison_empty_tensors(poison)
        watch = self._watch(budget, turn)
        previous, self._previous = self._previous, None
        with self._running(watch):
            recycle = previous if turn % 2 else None
            invocation = Invocation(self._target, call, self._device, guarded=True, recycle=recycle)
            watch.extents = {placed.buffer.data_ptr(): placed.extent for placed in invocation.placed.values()}
            with self._paths.following() if self._paths else contextlib.nullcontext():
                leaves = invocation.forward()
                outcome, returned = self._snapshot(leaves)
                later, gradients = self._snapshot(invocation.backward(leaves))
            outcome.tensors |= later.tensors
            self._finish(invocation, outcome)
        outcome.damage += self._overwritten(self._earlier, "the next call")
        self._remember(invocation, returned | gradients, outcome)
        outcome.damage += self._overwritten(
            [kept for kept in self._earlier if kept[0] in returned], "the backward pass"
        )
        outcome.launches = watch.summary()
        outcome.new_instructions = self._paths.news() if self._paths else []
        return outcome

    @validate_call
    def stage(self, calls: list[Call], recycle: bool) -> None:
        """Put the inputs of one timed batch in place."""
        device.poison_empty_tensors(False)
        old, self._staged, self._results, self._earlier, self._previous = self._staged, [], [], [], None
        with user_code(self._root, f"`{self._target.name}`"):
            for call in calls:
                used = old.pop(0) if old and recycle else None
                self._staged.append(Invocation(self._target, call, self._device, guarded=False, recycle=used))
        device.synchronize(self._device)

    def go(self) -> None:
        """Run the staged batch. The judge holds the clock."""
        gc.disable()
        try:
            with user_code(self._root, f"`{self._target.name}`"):
                for invocation in self._staged:
                    leaves = invocation.forward()
                    self._results.append(leaves | invocation.backward(leaves))
                device.synchronize(self._device)
        finally:
            gc.enable()

    def collect(self, index: int) -> Outcome:
        with user_code(self._root, "reading its results"):
            outcome, _ = self._snapshot(self._results[index])
            self._finish(self._staged[index], outcome)
        return outcome

    def _watch(self, budget: int, turn: int = 0) -> Watch:
        return Watch(self._root, budget, turn, on_progress=self._tell_progress)

    @contextlib.contextmanager
    def _running(self, watch: Watch) -> Iterator[None]:
        with watching(watch), user_code(self._root, f"`{self._target.name}`"):
            yield

    def _tell_progress(self) -> None:
        if time.monotonic() - self._last_progress > PROGRESS_INTERVAL_S:
            self._last_progress = time.monotonic()
            self._channel.send({"progress": True})

    def _snapshot(self, leaves: dict[str, Any]) -> tuple[Outcome, dict[str, Tensor]]:
        """Take the bytes at once: work that is still going on in the background does not count."""
        device.synchronize(self._device)
        measured, constants = split_leaves(leaves, self._device)
        arrays = {label: tensors.to_array(tensor) for label, tensor in measured.items()}
        return Outcome(tensors=arrays, constants=constants), measured

    def _finish(self, invocation: Invocation, outcome: Outcome) -> None:
        outcome.tensors |= self._snapshot(invocation.updates())[0].tensors
        outcome.damage = invocation.damage()
        outcome.unshared, outcome.state_differs = invocation.unshared, invocation.state_differs
        outcome.lacks_parameters = invocation.lacks_parameters

    def _remember(self, invocation: Invocation, results: dict[str, Tensor], outcome: Outcome) -> None:
        # A result that is a view of an input changes when the input's buffer is used again.
        inputs = {tensor.untyped_storage().data_ptr() for tensor in invocation.inputs.values()}
        self._previous = invocation
        self._earlier = [
            (label, tensor.detach(), outcome.tensors[label])
            for label, tensor in results.items()
            if tensor.untyped_storage().data_ptr() not in inputs
        ]

    @staticmethod
    def _overwritten(kept: list[tuple[str, Tensor, np.ndarray]], culprit: str) -> list[Damage]:
        return [
            Damage(kind="output_changed", message=f"{label} changed after it was returned, during {culprit}")
            for label, tensor, array in kept
            if not same_bits(array, tensors.to_array(tensor))
        ]
