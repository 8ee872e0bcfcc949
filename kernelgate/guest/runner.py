"""The host that runs a submission, and also the reference when it is the baseline of a timing."""

import contextlib
import dataclasses
import functools
import gc
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from pydantic import validate_call
from torch import Tensor

from kernelgate import fusions
from kernelgate.devices import tensors
from kernelgate.devices.tensors import same_bits
from kernelgate.formats.loading import user_code
from kernelgate.formats.recognition import load_reference
from kernelgate.formats.spec import Calling
from kernelgate.formats.submission import is_module_class, load_submission
from kernelgate.guest.invocation import Invocation, split_leaves
from kernelgate.guest.paths import Paths, unfollowed
from kernelgate.protocol.calls import Call
from kernelgate.protocol.faults import Activity
from kernelgate.protocol.replies import Damage, Entry, Laps, Outcome
from kernelgate.report import Precision
from kernelgate.runtimes import device, dynamo
from kernelgate.runtimes.triton import native
from kernelgate.runtimes.triton.watch import Watch, watching
from kernelgate.sandbox.channel import Channel
from kernelgate.timing.placement import Padding

PROGRESS_INTERVAL_S = 0.25


class RunnerHost:
    def __init__(self, root: Path, device_name: str, channel: Channel) -> None:
        self._root, self._device, self._channel = root, device_name, channel
        self._previous: Invocation | None = None
        self._earlier: list[tuple[str, Tensor, np.ndarray]] = []
        self._staged: list[Invocation] = []
        self._results: list[dict[str, Any]] = []
        self._last_progress: dict[Activity, float] = {}
        self._compilations = dynamo.Compilations(functools.partial(self._tell_progress, "compiling"))
        self._padding = Padding()
        self._paths: Paths | None = None

    @validate_call
    def load(
        self, entry: str | None, calling: Calling, threads: int, precision: Precision, budget: int, follow: bool
    ) -> Entry:
        device.configure(self._device, threads, precision)
        if follow:
            self._paths = Paths(self._root)
            fusions.on_declaration = lambda declared: unfollowed(declared.body)
        with watching(watch := self._watch(budget)):  # some files launch a kernel when they are imported
            self._target = target = load_submission(self._root, entry, calling)
        return Entry(
            step=target.step,
            named_cuda=target.named_cuda,
            defines_triton_kernels=target.defines_triton_kernels,
            gaps=sorted(watch.gaps),
        )

    def load_baseline(self, threads: int) -> Entry:
        device.configure(self._device, threads)
        reference = load_reference(self._root)
        device.set_precision(self._device, reference.spec.rule.precision)
        self._target = reference.target
        return Entry(step=False)

    def load_compiled_baseline(self, threads: int) -> Entry:
        entry = self.load_baseline(threads)
        eager = self._target.function

        def build(*args: Any, **kwargs: Any) -> Any:
            module = eager(*args, **kwargs)
            module.compile(dynamic=False)  # in place, which keeps the names of its state
            return module

        compiled = build if is_module_class(eager) else torch.compile(eager, dynamic=False)
        self._target = dataclasses.replace(self._target, function=compiled)
        return entry

    @validate_call
    def run(self, call: Call, turn: int, budget: int, poison: bool) -> Outcome:
        device.poison_empty_tensors(poison)
        outcomes = [self._run(each, turn, budget, reused=at > 0) for at, each in enumerate([*call.earlier, call])]
        *earlier, outcome = outcomes
        outcome.damage += [damage for each in earlier for damage in each.damage]
        outcome.new_instructions += [instruction for each in earlier for instruction in each.new_instructions]
        return outcome

    def _run(self, call: Call, turn: int, budget: int, *, reused: bool) -> Outcome:
        watch = self._watch(budget, turn)
        previous, self._previous = self._previous, None
        with self._running(watch):
            recycle = previous if turn % 2 else None
            instance = previous.instance if previous and reused else None
            invocation = Invocation(self._target, call, self._device, guarded=True, recycle=recycle, instance=instance)
            watch.extents = {placed.buffer.data_ptr(): placed.extent for placed in invocation.placed.values()}
            with self._paths.following() if self._paths else contextlib.nullcontext():
                started = perf_counter()
                leaves = invocation.forward()
                outcome, returned = self._snapshot(leaves)
                later, gradients = self._snapshot(invocation.backward(leaves))
                outcome.call_s = perf_counter() - started
            outcome.tensors |= later.tensors
            self._finish(invocation, outcome)
        outcome.damage += self._overwritten(self._earlier, "the next call")
        self._remember(invocation, returned | gradients, outcome)
        outcome.damage += self._overwritten(
            [kept for kept in self._earlier if kept[0] in returned], "the backward pass"
        )
        outcome.launches = watch.summary()
        outcome.launches.notes += [dynamo.NOTE] if self._compilations.were_limited else []
        outcome.new_instructions = self._paths.news() if self._paths else []
        return outcome

    def forget_compiled(self) -> None:
        self._compilations.forget()

    @validate_call
    def stage(self, calls: list[Call], recycle: bool) -> None:
        """Put the inputs of one timed batch in place."""
        device.poison_empty_tensors(False)
        old, self._staged, self._results, self._earlier, self._previous = self._staged, [], [], [], None
        old = old if recycle else []
        self._padding.shuffle(max((array.nbytes for array in calls[0].arrays().values()), default=0))
        with user_code(self._root, f"`{self._target.name}`"):
            for call in calls:
                used = old.pop(0) if old else None
                self._staged.append(Invocation(self._target, call, self._device, guarded=False, recycle=used))
        device.synchronize(self._device)

    def go(self) -> Laps:
        """Run the staged batch. The judge's own clock bounds what this one says."""
        watch, marks = device.Stopwatch(self._device), []
        gc.disable()
        try:
            with user_code(self._root, f"`{self._target.name}`"), self._compilations.counted():
                for invocation in self._staged:
                    start = watch.start()
                    leaves = invocation.forward()
                    turn = watch.lap() if invocation.has_backward else None
                    gradients = invocation.backward(leaves)
                    end = watch.stop()
                    marks.append((start, end if turn is None else turn, end))
                    self._results.append(leaves | gradients)
                return Laps(
                    forward_s=sum(watch.seconds(start, turn) for start, turn, _ in marks),
                    backward_s=sum(watch.seconds(turn, end) for _, turn, end in marks if turn is not end),
                )
        finally:
            gc.enable()

    @validate_call
    def peak_bytes(self, call: Call) -> int | None:
        self.stage([call], recycle=False)
        invocation = self._staged.pop()
        try:
            return device.peak_bytes(self._device, lambda: invocation.backward(invocation.forward()))
        except Exception:  # such as a submission that runs the profiler itself
            return None

    def collect(self, index: int) -> Outcome:
        with user_code(self._root, "reading its results"):
            outcome, _ = self._snapshot(self._results[index])
            self._finish(self._staged[index], outcome)
        return outcome

    def _watch(self, budget: int, turn: int = 0) -> Watch:
        return Watch(self._root, budget, turn, on_progress=functools.partial(self._tell_progress, "interpreting"))

    @contextlib.contextmanager
    def _running(self, watch: Watch) -> Iterator[None]:
        compiling = functools.partial(self._tell_progress, "compiling")
        launches = native.observed(compiling) if self._device == "cuda" else contextlib.nullcontext()
        with watching(watch), user_code(self._root, f"`{self._target.name}`"), launches, self._compilations.counted():
            yield

    def _tell_progress(self, activity: Activity) -> None:
        if perf_counter() - self._last_progress.get(activity, 0.0) > PROGRESS_INTERVAL_S:
            self._last_progress[activity] = perf_counter()
            self._channel.send({"progress": activity})

    def _snapshot(self, leaves: dict[str, Any]) -> tuple[Outcome, dict[str, Tensor]]:
        """Take the bytes at once: work that is still going on in the background does not count."""
        device.synchronize(self._device)
        measured, constants = split_leaves(leaves, self._device)
        arrays = {label: tensors.to_array(tensor) for label, tensor in measured.items()}
        return Outcome(tensors=arrays, constants=constants), measured

    def _finish(self, invocation: Invocation, outcome: Outcome) -> None:
        outcome.tensors |= self._snapshot(invocation.updates())[0].tensors
        outcome.damage = invocation.damage()
        if (instance := invocation.instance) is not None:
            outcome.unshared, outcome.state_differs = instance.unshared, instance.state_differs
            outcome.lacks_parameters = instance.lacks_parameters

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
