"""The guest that runs a reference: it plans cases, makes their inputs, and says what results are allowed."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten import nesting, tape, workload
from kernelgate.aten.dtypes import torch_dtype
from kernelgate.cases.proof_cases import in_turns, listed_proof_cases, proof_cases
from kernelgate.devices.base import poison_empty_tensors
from kernelgate.devices.tensors import same_bits
from kernelgate.formats.loading import describe_error, user_code
from kernelgate.formats.recognition import load_reference
from kernelgate.formats.reference import Reference
from kernelgate.guest import inputs, process_settings
from kernelgate.guest.domain import Domain, describe_need
from kernelgate.guest.invocation import Guard, Invocation, output_leaves, split_leaves
from kernelgate.guest.modules import Instance
from kernelgate.guest.slabs import Slabs, require_finite
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.regimes import CONTIGUOUS, PLAIN
from kernelgate.model.report import ORDINARY, Case, Rule
from kernelgate.numeric.oracle import Oracle, not_finite
from kernelgate.numeric.simulation import Simulation
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call, Style
from kernelgate.protocol.expectations import Cut, Expectation
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.keys import SOLE_OUTPUT, Key, upstream_path
from kernelgate.protocol.replies import Outcome, Plan, Workload
from kernelgate.protocol.requests import Tensors
from kernelgate.protocol.spec import Spec
from kernelgate.sandbox.channel import Channel
from kernelgate.uses import USES

Results = tuple[dict[Key, Tensor], dict[Key, str]]


@dataclass
class _Prepared:
    case: Case
    style: Style
    call: Call  # with every layout as made
    native: Outcome | None = None  # in a large case
    is_usable: bool = False  # its native results have been looked at
    slabs: Slabs | None = None


class ReferenceGuest:
    def __init__(self, root: Path, channel: Channel) -> None:
        self._root, self._device = root, devices.current()
        self._last: _Prepared | None = None
        self._template: tuple[object, Call] | None = None  # of timed calls, without their inputs

    def load(self, request: requests.LoadReference) -> Spec:
        return self._adopt(load_reference(self._root), request.memory_bytes, request.seconds)

    def _adopt(self, reference: Reference, memory_bytes: int, seconds: float) -> Spec:
        self._reference, self._domain = reference, Domain(reference, memory_bytes, seconds)
        self._device.follow(reference.spec.rule)
        return reference.spec

    def plan(self, request: requests.PlanCases) -> Plan:
        return self._domain.plan(request.seed)

    def fresh_cases(self, request: requests.PlanFreshCases) -> list[Case]:
        return self._domain.any_planner(request.seed).fresh(self._domain.freedoms)

    def proof_cases(self, request: requests.PlanProofCases) -> list[Case]:
        if listed := self._reference.spec.listed:
            return in_turns(listed_proof_cases(listed, self._domain.freedoms, request.seed), request.configs)
        planner, free = self._domain.planner(request.seed), self._domain.freedoms
        return in_turns(proof_cases(planner, free, request.literals, request.blocks), request.configs)

    def describe_need(self, request: requests.DescribeNeed) -> str | None:
        found = self._domain.footprint(request.point)
        needed_bytes = found.whole_replay_bytes if request.whole else found.needed_bytes
        return describe_need(needed_bytes) if needed_bytes > self._domain.memory_bytes else None

    def prepare(self, request: requests.Prepare) -> Call:
        case, use = request.case, USES[request.case.use]
        whole = self._prepared(case, request.style).call
        call = inputs.arrange(self._reference, whole.without_draws(), case)
        if whole.laws:
            shared = {name: whole.operands[name] for name in whole.draws}
            call = call.model_copy(
                update={"operands": call.operands | shared, "draws": whole.draws, "laws": whole.laws}
            )
        return call.model_copy(update={"use": use.name, "waits": use.waits, "may_decline": use.may_decline})

    def prepare_batch(self, request: requests.PrepareBatch) -> list[Call]:
        """The reference runs once at each point, for the shapes of its results."""
        style, first = request.style, request.cases[0].but(seed=0)
        if self._template is None or self._template[0] != (first, style):
            call = self._prepared(first, style).call.without_draws()
            self._upstream = {
                name: (torch.Size(o.shape), torch_dtype(o.values.dtype)) for name, o in call.upstream.items()
            }
            self._template = (first, style), call.model_copy(update={"operands": {}, "upstream": {}})
        self._last, template, calls = None, self._template[1], []
        for case in request.cases:
            is_large, own_module = template.is_large, style.module_seed is None
            call = inputs.build_call(self._reference, case, style, is_large=is_large, with_module=own_module)
            upstream = inputs.draw_upstream(self._upstream, case, style, is_large=is_large)
            new = {"operands": call.operands, "arguments": call.arguments, "module": call.module or template.module}
            calls.append(template.model_copy(update=new | {"upstream": upstream}))
        return calls

    def expect(self, request: requests.Expect) -> Expectation:
        case, style = request.case, request.style
        call, rule = self._prepared(case, style).call, self._rule(request)
        with self._reference_code(case):
            native, constants = self._run_natively(call, case)
        if not (means_nan := USES[case.use].means_nan):
            self._require_meant(native, case, style)
        with self._reference_code(case):
            simulation = Simulation(functools.partial(self._record, call, None), rule, case.seed)
            expectation = Oracle(simulation, native, rule, means_nan=means_nan).expect(request.runs)
        expectation.constants = constants
        expectation.informative &= not call.operands or any(operand.values.size for operand in call.operands.values())
        self._require_own_check_passes(request, expectation.natives)
        return expectation

    def run_natively(self, request: requests.RunNatively) -> Outcome:
        prepared = self._prepared(request.case, request.style)
        if prepared.native is None:
            with self._reference_code(request.case):
                prepared.native = self._outcome(self._run_natively(prepared.call, request.case))
        if not prepared.is_usable:
            require_finite(prepared.native.tensors, are_masks_meant=request.case.values == PLAIN)
            self._require_own_check_passes(request, prepared.native.tensors)
            prepared.is_usable = True
        return prepared.native

    def find_cut(self, request: requests.FindCut) -> Cut:
        with self._reference_code(request.case):
            return self._slabs(request).find_cut()

    def expect_part(self, request: requests.ExpectPart) -> Expectation | None:
        with self._reference_code(request.case):
            return self._slabs(request).expect(request, self._rule(request))

    def count_work(self, request: requests.CountWork) -> Workload | None:
        case = request.case
        if self._domain.is_large(case.point):
            return self._domain.count_work(case.point)
        call = self._prepared(case, request.style).call
        with self._reference_code(case):
            return workload.count(self._record(call, None, []))

    def rerun(self, request: requests.Rerun) -> Outcome:
        case, name = request.case, request.replace
        call = self._prepared(case, request.style).call
        if name is not None:
            redrawn = case.but(seed=case.seed + request.reseed)
            other = inputs.build_call(
                self._reference, redrawn, request.style, is_large=call.is_large, with_module=False
            ).operands[name]
            new, old = (self._device.open(operand.values) for operand in (other, call.operands[name]))
            if new.shape != old.shape or same_bits(new, old):
                raise FaultError(Reason.UNUSABLE_CASE, "the input has no other values")
            del new, old
            call = call.model_copy(update={"operands": call.operands | {name: other}})
            case = case.but(values="redrawn")  # inputs from two draws may not fit together
        with self._reference_code(case):
            return self._outcome(self._run_natively(call, case, request.reseed))

    def check(self, request: requests.Check) -> str | None:
        assert self._reference.check is not None
        arguments, expected = self._arguments_and_result(request)
        try:
            self._reference.check(arguments, self._refilled(expected, request.outputs))
        except AssertionError as error:
            return str(describe_error(error, self._root, "`check`").fault)
        except Exception as error:
            raise describe_error(error, self._root, "`check`") from error
        return None

    def ask_own_rule(self, request: requests.AskOwnRule) -> str | None:
        assert self._reference.own_rule is not None
        arguments, expected = self._arguments_and_result(request)
        optional = self._reference.spec.calling.optional
        if optional and len(request.outputs) < len(expected):
            expected = expected[: max(len(request.outputs), len(expected) - len(optional))]
        if request.outputs.keys() != split_leaves(output_leaves(expected))[0].keys():
            return "it does not return the outputs that the reference does"
        actual = self._refilled(expected, request.outputs)
        try:
            return self._reference.own_rule(request.case.point, arguments, expected, actual)
        except Exception as error:
            if (described := describe_error(error, self._root, "the rule")).fault.kind == FindingKind.OVER_LIMIT:
                raise described from error
            return described.fault.message

    def _rule(self, request: requests.Expect | requests.ExpectPart) -> Rule:
        return self._reference.spec.rule.model_copy(update={"precision": request.precision})

    def _slabs(self, request: requests.FindCut | requests.ExpectPart) -> Slabs:
        prepared = self._prepared(request.case, request.style)
        if prepared.slabs is None:
            native = prepared.native or self.run_natively(requests.RunNatively(case=request.case, style=request.style))
            sizes = self._domain.footprint(request.case.point)
            prepared.slabs = Slabs(
                prepared.call,
                native.tensors,
                sizes,
                self._domain.memory_bytes,
                request.case,
                self._invoke,
                self._record,
            )
        return prepared.slabs

    def _outcome(self, results: Results) -> Outcome:
        return Outcome(tensors=self._device.share(results[0]), constants=results[1])

    def _arguments_and_result(self, request: requests.OfCase) -> tuple[Any, Any]:
        call = self._prepared(request.case, request.style).call
        invocation = self._invoke(call)
        with self._reference_code(request.case):
            invocation.forward()
        result, instance = invocation.result, invocation.instance
        del invocation  # its inputs may have been written to, and may be large
        originals = {name: tensor.detach() for name, tensor in self._invoke(call, instance).inputs.items()}
        args, kwargs = nesting.decode(call.arguments, originals)
        return kwargs or tuple(args), result

    def _refilled(self, result: Any, outputs: Tensors) -> Any:
        return nesting.refill(
            result, "output", {key.path: self._device.load(values) for key, values in outputs.items()}
        )

    def _require_own_check_passes(self, request: requests.OfCase, natives: Tensors) -> None:
        if self._reference.check is not None:
            with self._reference_code(request.case):
                if complaint := self.check(requests.Check(case=request.case, style=request.style, outputs=natives)):
                    raise FaultError(FindingKind.RAISED, f"it fails against itself: {complaint}")

    def _prepared(self, case: Case, style: Style) -> _Prepared:
        case = case.but(use=USES[case.use].expected_as or case.use)
        if self._last is None or (self._last.case, self._last.style) != (case, style):
            self._last = None
            if case.point not in self._reference.spec.benchmarks and not self._domain.is_valid(case.point):
                raise FaultError(Reason.UNUSABLE_CASE, "valid() excludes the point")
            is_large = self._domain.is_large(case.point)
            if self._domain.has_spoilt(self._reference):
                self._reference = self._loaded_again()
            call = inputs.build_call(self._reference, case, style, is_large=is_large)
            with self._reference_code(case):
                self._last = _Prepared(case, style, call, self._complete(call, case, style))
        return self._last

    def _loaded_again(self) -> Reference:
        for name, module in list(sys.modules.items()):
            if Path(vars(module).get("__file__") or "/").is_relative_to(self._root):
                del sys.modules[name]
        return load_reference(self._root)

    def _complete(self, call: Call, case: Case, style: Style) -> Outcome | None:
        """Add what one forward pass shows: the inputs that it writes, and the gradients that can be asked for.

        If that pass was all of a large case, its results are returned.
        """
        invocation = self._invoke(call)
        # By version and not by value: adding zero is a write too. Batch norm writes without raising the version.
        guard, versions = Guard(invocation), {name: tensor._version for name, tensor in invocation.inputs.items()}
        if call.is_large:
            inputs.seed_everything(0)
        undrawn = self._device.random_state()
        leaves = invocation.forward()
        self._has_drawn = self._device.random_state() != undrawn
        changed = guard.changed()
        call.written = [
            name
            for name, tensor in invocation.current().items()
            if tensor is not invocation.inputs[name] or tensor._version != versions[name] or name in changed
        ]
        buffers = invocation.instance.buffers if invocation.instance else set()
        if buffers & set(call.written):  # a running mean may by chance keep its bits
            call.written = sorted({*call.written, *buffers})
        outputs = split_leaves(leaves)[0]
        call.views = [key.path for key in invocation.views(outputs)]
        call.settings = process_settings.changed(self._reference.spec.rule)
        if style.step and (list(leaves) != [SOLE_OUTPUT] or outputs[SOLE_OUTPUT].numel() != 1):
            raise FaultError(FindingKind.NO_ENTRY_POINT, "forward_backward needs a reference that returns one scalar")
        wanted = [name for name, tensor in invocation.inputs.items() if tensor.requires_grad]
        call.rejoined = [name for name in call.operands if invocation.inputs[name].grad_fn is not None]
        wanted = [name for name in wanted if name not in call.rejoined]
        signatures = {key.path: (t.shape, t.dtype) for key, t in outputs.items() if t.requires_grad}
        # A reference that updates its parameters is a whole training step, and has called autograd itself.
        if signatures and not set(wanted) & set(call.written):
            call.differentiated = wanted
            call.upstream = inputs.draw_upstream(signatures, case, style, is_large=call.is_large)
        names = [*invocation.inputs, *map(upstream_path, call.upstream)]
        call.scratch = [name for name in names if nesting.is_under(name, self._reference.may_overwrite)]
        is_all = call.is_large and not call.upstream and case.layout == CONTIGUOUS
        return self._outcome(split_leaves(leaves | invocation.updates())) if is_all else None

    def _invoke(self, call: Call, instance: Instance | None = None, *, guarded: bool = False) -> Invocation:
        poison_empty_tensors(True)
        return Invocation(self._reference.target, call, guarded=guarded, may_borrow=call.is_large, instance=instance)

    def _run_natively(self, call: Call, case: Case, seed: int = 0) -> Results:
        """In the submission's layout, on which bits can depend; a reference that refuses it runs as made."""
        if case.layout != CONTIGUOUS:
            with contextlib.suppress(Exception):
                invocation = self._invoke(inputs.arrange(self._reference, call, case), guarded=True)
                inputs.seed_everything(seed)
                return invocation.results()
        invocation = self._invoke(call, guarded=True)
        inputs.seed_everything(seed)
        return invocation.results()

    def _record(self, call: Call, instance: Instance | None, scalars: list[float]) -> tape.Tape:
        invocation = self._invoke(call, instance)
        inputs.seed_everything(0)
        state = [name for name in invocation.inputs if name not in call.operands]
        recorded = tape.record(lambda: invocation.results()[0], invocation.inputs, call.varied + state, scalars)
        rule = self._reference.spec.rule
        if recorded.escape and rule.equivalence != "bitwise" and not (rule.atol or rule.rtol or self._reference.check):
            message = f"it computes outside PyTorch, through {recorded.escape}, where rounding cannot be simulated"
            raise FaultError(Reason.BAD_SETTING, f"{message}; use torch operations, or set TOLERANCE")
        return recorded

    def _require_meant(self, native: dict[Key, Tensor], case: Case, style: Style) -> None:
        """Infinities that plain values give too are masks, and must be matched. Others come from our variation."""
        masks = {key: not_finite(tensor) for key, tensor in native.items()}
        if (case.values, case.use) == (PLAIN, ORDINARY) or not any(mask.any() for mask in masks.values()):
            return
        plain = case.but(values=PLAIN, values_of=None, use=ORDINARY, use_of=[])
        with self._reference_code(case):
            usual = self._run_natively(self._prepared(plain, style).call, plain)[0]
        if any(key not in usual or not torch.equal(m, not_finite(usual[key])) for key, m in masks.items()):
            raise FaultError(Reason.UNUSABLE_CASE, "the reference is not finite")

    @contextlib.contextmanager
    def _reference_code(self, case: Case) -> Iterator[None]:
        """A reference may refuse values that `make_inputs` never makes, but not those that it does."""
        try:
            with user_code(self._root, "`reference`"):
                yield
        except FaultError as error:
            if error.fault.kind == FindingKind.RAISED and (case.values, case.use) != (PLAIN, ORDINARY):
                raise FaultError(Reason.UNUSABLE_CASE, "the reference raises") from error
            raise
