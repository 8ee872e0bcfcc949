"""The guest that runs a submission, and also the reference when it is the baseline of a timing."""

import contextlib
import dataclasses
import functools
import gc
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from kernelgate import backends, devices
from kernelgate.backends import dynamo
from kernelgate.backends.watch import Watch, watching
from kernelgate.devices.base import poison_empty_tensors
from kernelgate.devices.fingerprint import Fingerprint
from kernelgate.formats import optional_imports
from kernelgate.formats.loading import user_code
from kernelgate.formats.recognition import load_reference
from kernelgate.formats.submission import is_module_class, load_submission
from kernelgate.guest import process_settings, shares
from kernelgate.guest.flow import Flow
from kernelgate.guest.invocation import Guard, Invocation, repeated, split_leaves
from kernelgate.guest.modules import Instance
from kernelgate.guest.placing import Placed
from kernelgate.model import fusions
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.report import ORDINARY, Rule
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call
from kernelgate.protocol.faults import Activity
from kernelgate.protocol.keys import STATE, Key
from kernelgate.protocol.replies import Damage, Entry, Laps, Outcome
from kernelgate.sandbox.channel import Channel
from kernelgate.structural.capture.paths import Paths
from kernelgate.timing.placement import Padding

PROGRESS_INTERVAL_S = 0.25

Returned = dict[Key, tuple[Tensor, Fingerprint]]


class RunnerGuest:
    def __init__(self, root: Path, channel: Channel) -> None:
        self._root, self._device, self._channel = root, devices.current(), channel
        self._last_progress: dict[Activity, float] = {}
        self._compilations = dynamo.Compilations(functools.partial(self._tell_progress, "compiling"))
        self._paths: Paths | None = None
        self._rule = Rule(precision="input")
        # What the last call or batch left behind.
        self._buffers: list[dict[str, Placed]] = []
        self._instance: Instance | None = None
        self._returned: Returned = {}
        self._waiting: list[tuple[Invocation, dict[Key, Any]]] = []
        # Of a timing.
        self._padding = Padding()
        self._modules: tuple[object, list[Instance]] = None, []
        self._staged: list[tuple[Invocation, Guard]] = []
        self._results: list[dict[Key, Any]] = []

    def load(self, request: requests.LoadSubmission) -> Entry:
        self._device.follow(request.rule)
        self._rule = request.rule
        if request.rule.equivalence == "structural":
            self._paths = paths = Paths(self._root)
            fusions.on_declaration = lambda declared: paths.of_fusion(declared.body)
        with watching(dataclasses.replace(self._watch(request.budget), doing="a launch during its import")):
            self._target = target = load_submission(self._root, request.loading)
        return Entry(
            step=target.step,
            stand_in=self._device.pretends_to_be,
            has_kernels=target.has_kernels,
            absent=optional_imports.absent,
            probed=sorted({*optional_imports.probed} - {*optional_imports.absent}),
        )

    def load_baseline(self, request: requests.LoadBaseline) -> Entry:
        reference = load_reference(self._root)
        self._device.follow(reference.spec.rule)
        self._rule = reference.spec.rule
        self._target, eager = reference.target, reference.target.function

        def build(*args: Any, **kwargs: Any) -> Any:
            module = eager(*args, **kwargs)
            module.compile(dynamic=False)  # in place, which keeps the names of its state
            return module

        if request.compiled:
            compiled = build if is_module_class(eager) else torch.compile(eager, dynamic=False)
            self._target = dataclasses.replace(self._target, function=compiled)
        return Entry(step=False)

    def follow(self, request: requests.Follow) -> Outcome:
        poison_empty_tensors(request.poison)
        flow, watch = Flow(disturbs=request.disturbs), self._watch(request.budget)
        self._buffers, self._instance, self._returned = [], None, {}
        with self._running(watch):
            invocation = Invocation(self._target, request.call, guarded=False)
            with flow.following(invocation.inputs.values()):
                leaves = invocation.forward()
                leaves |= invocation.backward(leaves)
            self._device.synchronize()
            lineage = flow.lineage((leaves | invocation.updates()).values())
            outcome = self._snapshot(leaves | invocation.updates())[0]
        outcome.followed = shares.followed(flow, lineage)
        outcome.state = invocation.instance.shared if invocation.instance else outcome.state
        return outcome

    def run(self, request: requests.Run) -> Outcome:
        poison_empty_tensors(request.poison)
        call, turn = request.call, request.turn
        watch, self._waiting = self._watch(request.budget, turn), self._waiting if request.continues else []
        watch.may_sample = request.may_sample
        # Old buffers stay while new ones are made, so that the addresses differ. Large ones cannot.
        old = self._buffers[0] if self._buffers and (turn % 2 or not call.is_large) else None
        instance, self._buffers, self._instance = self._instance_for(request), [], None
        with self._running(watch):
            invocation = Invocation(
                self._target, call, guarded=True, recycle=old if turn % 2 else None, instance=instance
            )
            guard, old = Guard(invocation), None
            with self._passing(invocation, watch):
                started = perf_counter()
                leaves = invocation.forward()
                self._device.synchronize()
                call_s = perf_counter() - started
                outcome, outputs = self._snapshot(leaves)
                _mark_known(outcome, outputs, watch)
                returned = _kept(outputs, invocation)
                started = perf_counter()
                gradients = {} if call.waits or watch.sample else invocation.backward(leaves)
                self._device.synchronize()
                outcome.call_s = call_s + perf_counter() - started
                later, gradients = self._snapshot(gradients)
            outcome.tensors |= later.tensors
            _mark_known(outcome, gradients | invocation.updates() if watch.sample else {}, watch)
            self._finish(invocation, guard, outcome)
        outcome.damage += _overwritten(self._returned, "the next call")
        if invocation.has_backward or not call.is_large:
            outcome.damage += _overwritten(returned, "the backward pass")
        if call.use == "aliasing":
            outcome.damage += _aliased(invocation, outputs)
        self._waiting += [(invocation, leaves)] if call.waits else []
        self._buffers, self._instance = [] if call.waits else [invocation.placed], invocation.instance
        self._returned = returned | _kept(gradients, invocation)
        outcome.launches = watch.summary()
        outcome.launches.notes += [dynamo.NOTE] if self._compilations.were_limited else []
        outcome.new_instructions = self._paths.news() if self._paths else []
        if call.is_large:
            self._device.release_memory()
        return outcome

    def run_late_backward(self, request: requests.RunLateBackward) -> Outcome:
        (invocation, leaves), watch = self._waiting.pop(), self._watch(request.budget)
        with self._running(watch), self._passing(invocation, watch):
            return self._snapshot(invocation.backward(leaves))[0]

    def sample(self, request: requests.Sample) -> Outcome:
        with self._running(self._watch(request.budget, turn=1)):
            return self._snapshot(repeated(self._target, request.call, request.count, request.seconds))[0]

    def _instance_for(self, request: requests.Run) -> Instance | None:
        """While a backward pass waits, a call with other weights needs a module of its own, as another layer has."""
        instance, setup = self._instance, request.call.module
        if not (request.continues and instance and setup and instance.built_as == (setup.arguments, setup.seed)):
            return None
        instance.is_held = any(invocation.instance is instance for invocation, _ in self._waiting)
        return None if instance.is_held and not instance.holds(request.call) else instance

    def _passing(self, invocation: Invocation, watch: Watch) -> contextlib.AbstractContextManager[object]:
        """Around a pass. Graphs are compared for ordinary calls, so only their branches are followed."""
        watch.extents = {placed.buffer.data_ptr(): placed.extent for placed in invocation.placed.values()}
        return self._paths.following() if self._paths and invocation.call.use == ORDINARY else contextlib.nullcontext()

    def forget_compiled(self, request: requests.ForgetCompiled) -> None:
        self._compilations.forget()

    def stage(self, request: requests.Stage) -> None:
        self._place(request.calls, recycle=request.recycle, keep_module=request.keep_module)
        with user_code(self._root, f"`{self._target.name}`"):
            for invocation, _ in self._staged:
                invocation.prepare_for_timing()
        self._device.synchronize()
        self._clock = self._device.clock(traced=True)

    def go(self, request: requests.Go) -> None:
        clock = self._clock
        gc.disable()
        try:
            with user_code(self._root, f"`{self._target.name}`"), self._compilations.counted():
                for invocation, _ in self._staged:
                    clock.start()
                    leaves = invocation.forward()
                    if invocation.has_backward:
                        clock.turn()
                    gradients = invocation.backward(leaves)
                    clock.stop()
                    self._results.append(leaves | gradients)
                self._device.synchronize()
        finally:
            gc.enable()

    def collect(self, request: requests.Collect) -> tuple[Outcome, Laps]:
        staged, results, self._staged, self._results = self._staged, self._results, [], []
        with user_code(self._root, "reading its results"):
            outcome, _ = self._snapshot(results[request.index])
            laps = self._clock.read()
            self._finish(*staged[request.index], outcome)
        return outcome, laps

    def measure_memory(self, request: requests.MeasureMemory) -> int | None:
        self._place([request.call], recycle=False, keep_module=request.keep_module)
        invocation, _ = self._staged.pop()
        self._buffers = []
        try:
            return self._device.peak_bytes(lambda: invocation.backward(invocation.forward()))
        except Exception:  # such as a submission that runs the profiler itself
            return None

    def digest_operators(self, request: requests.DigestOperators) -> str:
        self._place([request.call], recycle=False, keep_module=request.keep_module)
        (invocation, _), self._buffers = self._staged.pop(), []
        with contextlib.suppress(Exception), shares.Operators() as operators:
            invocation.backward(invocation.forward())
            return operators.digest.hexdigest()
        return ""

    def _place(self, calls: list[Call], *, recycle: bool, keep_module: bool) -> None:
        poison_empty_tensors(False)
        old, self._buffers, self._instance, self._returned = self._buffers if recycle else [], [], None, {}
        self._padding.shuffle(max((values.nbytes for values in calls[0].tensors().values()), default=0))
        # Calls whose module changes between them, by its own doing or an optimizer's, each need one of their own.
        changes = any(name.startswith(STATE) for name in (*calls[0].written, *calls[0].differentiated))
        built_as = (setup := calls[0].module) and (setup.arguments, setup.seed)
        modules = self._modules[1] if keep_module and self._modules[0] == built_as else []
        self._modules = built_as, modules
        with user_code(self._root, f"`{self._target.name}`"):
            for at, call in enumerate(calls):
                slot = at if changes or not keep_module else 0
                instance = modules[slot] if slot < len(modules) else None
                used = old.pop(0) if old else None
                invocation = Invocation(self._target, call, guarded=False, recycle=used, instance=instance)
                modules += [invocation.instance] if invocation.instance and instance is None else []
                self._staged.append((invocation, Guard(invocation)))
                self._buffers.append(invocation.placed)

    def _watch(self, budget: int, turn: int = 0) -> Watch:
        return Watch(self._root, budget, turn, on_progress=functools.partial(self._tell_progress, "interpreting"))

    @contextlib.contextmanager
    def _running(self, watch: Watch) -> Iterator[None]:
        compiling = functools.partial(self._tell_progress, "compiling")
        launches = backends.observed(compiling) if self._device.is_gpu else contextlib.nullcontext()
        with watching(watch), user_code(self._root, f"`{self._target.name}`"), launches, self._compilations.counted():
            try:
                yield
            except Exception:
                if watch.sample is None:
                    raise
                watch.stop(watch.fault_here(Reason.TOO_LARGE, "it cannot go on from a sample of a launch"))

    def _tell_progress(self, activity: Activity) -> None:
        if perf_counter() - self._last_progress.get(activity, 0.0) > PROGRESS_INTERVAL_S:
            self._last_progress[activity] = perf_counter()
            self._channel.send({"progress": activity})

    def _snapshot(self, leaves: dict[Key, Any]) -> tuple[Outcome, dict[Key, Tensor]]:
        """Take the bytes at once: work that is still going on in the background does not count."""
        measured, constants = split_leaves(leaves)
        return Outcome(tensors=self._device.share(measured), constants=constants), measured

    def _finish(self, invocation: Invocation, guard: Guard, outcome: Outcome) -> None:
        outcome.tensors |= self._snapshot(invocation.updates())[0].tensors
        outcome.damage, outcome.laws = guard.damage(), invocation.laws
        outcome.damage += [
            Damage(kind=FindingKind.SETTING_CHANGED, message=f"it leaves the whole process with {setting}")
            for setting in process_settings.changed(self._rule)
            if setting not in invocation.call.settings
        ]
        if invocation.instance is not None:
            outcome.state = invocation.instance.shared


def _mark_known(outcome: Outcome, results: dict[Key, Tensor], watch: Watch) -> None:
    """A result that was taken before the sample is known whole, and gets no entry."""
    if (sample := watch.sample) is not None:
        outcome.unsampled = sample.description
        known = {key: sample.known(tensor) for key, tensor in results.items()}
        nothing = torch.zeros(0, dtype=torch.bool)
        outcome.known |= devices.current().share({k: nothing if flags is None else flags for k, flags in known.items()})


def _kept(results: dict[Key, Tensor], invocation: Invocation) -> Returned:
    """A result that is a view of an input changes when the input's buffer is used again."""
    views = invocation.views(results)
    return {key: (tensor.detach(), Fingerprint(tensor)) for key, tensor in results.items() if key not in views}


def _aliased(invocation: Invocation, outputs: dict[Key, Tensor]) -> list[Damage]:
    return [
        Damage(kind=FindingKind.SHARES_MEMORY, message=f"{key} shares memory with an input; the reference's does not")
        for key in invocation.views(outputs)
        if key.path not in invocation.call.views
    ]


def _overwritten(returned: Returned, culprit: str) -> list[Damage]:
    return [
        Damage(kind=FindingKind.OUTPUT_CHANGED, message=f"{key} changed after it was returned, during {culprit}")
        for key, (tensor, before) in returned.items()
        if not before.matches(tensor)
    ]
