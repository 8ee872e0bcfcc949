"""The host that runs a reference: it plans cases, makes their inputs, and says what results are allowed."""

import contextlib
import difflib
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ConfigDict, validate_call
from torch import Tensor

from kernelgate.aten import tape, workload
from kernelgate.cases.listed import ListedPlanner
from kernelgate.cases.planner import BYTES_PER_ELEMENT, Freedoms, Planner
from kernelgate.cases.proof_cases import listed_proof_cases, proof_cases
from kernelgate.cases.regimes import CONTIGUOUS, PLAIN
from kernelgate.devices import tensors
from kernelgate.devices.tensors import same_bits
from kernelgate.formats.loading import describe_error, user_code
from kernelgate.formats.recognition import load_reference
from kernelgate.formats.spec import Spec
from kernelgate.guest import footprint, inputs, nesting, reuse
from kernelgate.guest.invocation import Invocation, split_leaves
from kernelgate.numeric import oracle
from kernelgate.protocol.calls import Call, Variant
from kernelgate.protocol.expectations import Expectation
from kernelgate.protocol.faults import ProblemError
from kernelgate.protocol.labels import upstream_label
from kernelgate.protocol.replies import Outcome, Plan, Workload
from kernelgate.report import Case, Point, Precision
from kernelgate.runtimes import device
from kernelgate.sandbox.channel import Channel
from kernelgate.text import describe_point

_with_arrays = validate_call(config=ConfigDict(arbitrary_types_allowed=True))


class ReferenceHost:
    def __init__(self, root: Path, device_name: str, channel: Channel) -> None:
        self._root, self._device = root, device_name
        self._last: tuple[tuple[Case, Variant], Call] | None = None
        self._elements: dict[str, list[int]] = {}

    def load(self, threads: int, memory_bytes: int) -> Spec:
        self._memory_bytes = memory_bytes
        device.configure(self._device, threads)
        self._reference = load_reference(self._root)
        device.set_precision(self._device, self._reference.spec.rule.precision)
        return self._reference.spec

    def plan(self, seed: int) -> Plan:
        spec = self._reference.spec
        planner = ListedPlanner(spec, seed) if spec.listed else self._planner(seed)
        if spec.listed and spec.listed[0].weight * BYTES_PER_ELEMENT > self._memory_bytes:
            return planner.suite(Freedoms([], [], upstream=False), self._memory_bytes)  # no input can even be made
        return planner.suite(self._freedoms, self._memory_bytes)

    def fresh_cases(self, seed: int) -> list[Case]:
        spec = self._reference.spec
        return (ListedPlanner(spec, seed) if spec.listed else self._planner(seed)).fresh(self._freedoms)

    def proof_cases(self, seed: int, literals: list[int]) -> list[Case]:
        if listed := self._reference.spec.listed:
            return listed_proof_cases(listed, self._freedoms, seed)
        return proof_cases(self._planner(seed), self._freedoms, literals)

    @validate_call
    def prepare(self, case: Case, variant: Variant) -> Call:
        call = inputs.arrange(self._reference, self._call_as_made(case.but(reused=False), variant), case)
        return (
            reuse.with_earlier_calls(
                self._reference, call, case, lambda other: self._call_as_made(other, variant), self._device
            )
            if case.reused
            else call
        )

    @validate_call
    def prepare_batch(self, cases: list[Case], variant: Variant) -> list[Call]:
        """Plain calls at one point, for timing. The reference runs once, for the shapes of its results."""
        template = self._call_as_made(cases[0].but(seed=0), variant)
        shapes = {name: tensors.as_tensor(operand.values) for name, operand in template.upstream.items()}
        outputs = {name: (tensor.shape, tensor.dtype) for name, tensor in shapes.items()}
        calls = []
        for case in cases:
            call = inputs.build_call(self._reference, case, variant)
            new = {"operands": call.operands, "module": call.module, "arguments": call.arguments}
            calls.append(template.model_copy(update=new | {"upstream": inputs.draw_upstream(outputs, case, variant)}))
        return calls

    @validate_call
    def expect(self, case: Case, variant: Variant, precision: Precision, thorough: bool) -> Expectation:
        call = self._call_as_made(case, variant)
        with self._reference_code(case):
            native, constants = self._run_natively(call, case)
        rule = self._reference.spec.rule.model_copy(update={"precision": precision})
        self._require_meant(native, case, variant)
        with self._reference_code(case):
            expectation = oracle.expect(functools.partial(self._record, call), native, rule, case.seed, thorough)
        expectation.constants = constants
        device.release_memory()
        if self._reference.check is not None:
            arrays = {label: expected.native for label, expected in expectation.tensors.items()}
            self._require_own_check_passes(case, variant, arrays)
        return expectation

    def needed_mb(self, point: Point) -> int | None:
        try:
            return footprint.needed_bytes(self._reference, point) // 2**20 + 1
        except Exception:
            return None

    @validate_call
    def workload(self, case: Case, variant: Variant) -> Workload:
        with self._reference_code(case):
            work = workload.count(self._record(self._call_as_made(case, variant), []))
        device.release_memory()
        return work

    @validate_call
    def rerun(self, case: Case, variant: Variant, reseed: int, replace: str | None) -> Outcome:
        """The reference's results under other random seeds, or with one input drawn anew."""
        call = self._call_as_made(case, variant)
        if replace is not None:
            other = inputs.build_call(self._reference, case.but(seed=case.seed + reseed), variant).operands[replace]
            old = call.operands[replace].values
            if other.values.shape != old.shape or same_bits(other.values, old):
                raise ProblemError("skipped", "the input has no other values")
            call = call.model_copy(update={"operands": call.operands | {replace: other}})
            case = case.but(values="redrawn")  # inputs from two draws may not fit together
        with self._reference_code(case):
            native, constants = self._run_natively(call, case, reseed)
        return Outcome(tensors={label: tensors.to_array(t) for label, t in native.items()}, constants=constants)

    @_with_arrays
    def check(self, case: Case, variant: Variant, outputs: dict[str, np.ndarray]) -> str | None:
        """What the reference's `check` says against these outputs."""
        assert self._reference.check is not None
        arguments, expected = self._arguments_and_result(case, variant)
        try:
            self._reference.check(arguments, self._refilled(expected, outputs))
        except AssertionError as error:
            problem = describe_error(error, self._root, "`check`").problem
            return str(problem)
        except Exception as error:
            raise describe_error(error, self._root, "`check`") from error
        return None

    @_with_arrays
    def own_complaint(self, case: Case, variant: Variant, outputs: dict[str, np.ndarray]) -> str | None:
        """What the rule of a peer's format says against these outputs."""
        assert self._reference.own_rule is not None
        arguments, expected = self._arguments_and_result(case, variant)
        if outputs.keys() != split_leaves(dict(nesting.leaves(expected, "output")), self._device)[0].keys():
            return "it does not return the outputs that the reference does"
        try:
            return self._reference.own_rule(case.point, arguments, expected, self._refilled(expected, outputs))
        except Exception as error:
            return describe_error(error, self._root, "the rule").problem.message

    def _arguments_and_result(self, case: Case, variant: Variant) -> tuple[Any, Any]:
        call = self._call_as_made(case, variant)
        invocation = self._invoke(call)
        with self._reference_code(case):
            invocation.forward()
        originals = {name: tensor.detach() for name, tensor in self._invoke(call).inputs.items()}
        args, kwargs = nesting.decode(call.arguments, originals)
        return kwargs or tuple(args), invocation.result

    def _refilled(self, result: Any, outputs: dict[str, np.ndarray]) -> Any:
        given = {label: tensors.as_tensor(array).to(self._device) for label, array in outputs.items()}
        return nesting.refill(result, "output", given)

    def _require_own_check_passes(self, case: Case, variant: Variant, arrays: dict[str, np.ndarray]) -> None:
        with self._reference_code(case):
            if complaint := self.check(case, variant, arrays):
                raise ProblemError("raised", f"it fails against itself: {complaint}")

    def _planner(self, seed: int) -> Planner:
        return Planner(self._reference.spec, self._is_valid, self._count_elements, seed)

    def _is_valid(self, point: Point) -> bool:
        if self._reference.valid is None:
            return True
        with user_code(self._root, "`valid`"):
            return bool(self._reference.valid(**self._reference.arguments(point)))

    def _count_elements(self, point: Point) -> list[int]:
        key = json.dumps(point)
        if key not in self._elements:
            self._elements[key] = self._measure(point)
        return self._elements[key]

    def _measure(self, point: Point) -> list[int]:
        def count() -> list[int]:
            return [tensor.numel() for tensor in inputs.make_inputs(self._reference, point, 0).tensors.values()]

        with contextlib.suppress(ProblemError), torch.device("meta"):  # no memory, where make_inputs allows it
            return count()
        try:
            with _naming(point):
                return count()
        except ProblemError as error:
            if error.problem.kind != "over_limit":
                raise
            return [self._memory_bytes // 4]  # at least what did not fit

    @functools.cached_property
    def _freedoms(self) -> Freedoms:
        """Learnt at small points, enough of them to meet inputs that are sometimes None."""
        reference, listed = self._reference, self._reference.spec.listed
        smallest = listed[0].point if listed else self._planner(0).corners(0)[0]
        others = [smallest | {a.name: v} for a in reference.spec.axes if not a.is_size for v in a.values[:8]]
        made: dict[str, Any] = {}
        differentiable = reference.spec.is_module and not listed
        for point in filter(self._is_valid, [smallest] if listed else [smallest, *others]):
            with _naming(point):
                leaves = inputs.make_inputs(reference, point, 0).leaves
            made = leaves | {
                name: leaf for name, leaf in made.items() if isinstance(leaf, Tensor) or name not in leaves
            }
        given = {name: leaf for name, leaf in made.items() if isinstance(leaf, Tensor)}
        differentiable |= any(tensor.requires_grad for tensor in given.values())
        self._require_known_paths([*made, "upstream"])
        upstream = differentiable and "upstream" not in reference.contiguous
        return Freedoms(
            inputs.free_values(reference, given),
            inputs.free_layouts(reference, given),
            upstream,
            integers=bool(inputs.free_integers(reference, given)),
            numbers=bool(inputs.free_numbers(reference, made)),
        )

    def _require_known_paths(self, names: list[str]) -> None:
        reference = self._reference
        settings = {
            "FIXED_VALUES": reference.fixed_values,
            "CONTIGUOUS": reference.contiguous,
            "MAY_OVERWRITE": reference.may_overwrite,
        }
        for setting, paths in settings.items():
            for path in paths:
                # A list's length and a module's state may grow with the point, so only the first name is checked.
                head = path.partition("[")[0].partition(".")[0]
                if (head == "self" and reference.spec.is_module) or any(nesting.is_under(n, [head]) for n in names):
                    continue
                close = difflib.get_close_matches(path, names, 1)
                hint = f"did you mean {close[0]!r}?" if close else f"the inputs are {', '.join(names[:-1])}"
                raise ProblemError("bad_setting", f"{setting} names {path!r}, which is not an input; {hint}")

    def _call_as_made(self, case: Case, variant: Variant) -> Call:
        if self._last is None or self._last[0] != (case, variant):
            self._last = None
            if case.point not in self._reference.spec.benchmarks and not self._is_valid(case.point):
                raise ProblemError("skipped", "valid() excludes the point")
            call = inputs.build_call(self._reference, case, variant)
            with self._reference_code(case):
                self._complete(call, case, variant)
            self._last = (case, variant), call
        return self._last[1]

    def _complete(self, call: Call, case: Case, variant: Variant) -> None:
        """Add what one forward pass shows: the inputs that it writes, and the gradients that can be asked for."""
        invocation = self._invoke(call)
        # By version and not by value: adding zero is a write too. Batch norm writes without raising the version.
        versions = {name: tensor._version for name, tensor in invocation.inputs.items()}
        leaves = invocation.forward()
        changed = invocation.changed()
        call.written = [
            name
            for name, tensor in invocation.current().items()
            if tensor is not invocation.inputs[name] or tensor._version != versions[name] or name in changed
        ]
        buffers = invocation.instance.buffers if invocation.instance else set()
        if buffers & set(call.written):  # a running mean may by chance keep its bits
            call.written = sorted({*call.written, *buffers})
        outputs = split_leaves(leaves, self._device)[0]
        if variant.step and (list(leaves) != ["output"] or outputs["output"].numel() != 1):
            raise ProblemError("no_entry_point", "forward_backward needs a reference that returns one scalar")
        wanted = [name for name, tensor in invocation.inputs.items() if tensor.requires_grad]
        signatures = {name: (t.shape, t.dtype) for name, t in outputs.items() if t.requires_grad}
        # A reference that updates its parameters is a whole training step, and has called autograd itself.
        if signatures and not set(wanted) & set(call.written):
            call.differentiated = wanted
            call.upstream = inputs.draw_upstream(signatures, case, variant)
        names = [*invocation.inputs, *map(upstream_label, call.upstream)]
        call.scratch = [name for name in names if nesting.is_under(name, self._reference.may_overwrite)]

    def _invoke(self, call: Call, *, guarded: bool = False) -> Invocation:
        device.poison_empty_tensors(True)
        return Invocation(self._reference.target, call, self._device, guarded=guarded)

    def _results(self, invocation: Invocation) -> tuple[dict[str, Tensor], dict[str, str]]:
        leaves = invocation.forward()
        return split_leaves(leaves | invocation.backward(leaves) | invocation.updates(), self._device)

    def _run_natively(self, call: Call, case: Case, seed: int = 0) -> tuple[dict[str, Tensor], dict[str, str]]:
        """In the submission's layout, on which bits can depend; a reference that refuses it runs as made."""
        if case.layout != CONTIGUOUS:
            with contextlib.suppress(Exception):
                invocation = self._invoke(inputs.arrange(self._reference, call, case), guarded=True)
                inputs.seed_everything(seed)
                return self._results(invocation)
        invocation = self._invoke(call, guarded=True)
        inputs.seed_everything(seed)
        return self._results(invocation)

    def _record(self, call: Call, scalars: list[float]) -> tape.Tape:
        invocation = self._invoke(call)
        inputs.seed_everything(0)
        state = [name for name in invocation.inputs if name not in call.operands]
        recorded = tape.record(lambda: self._results(invocation)[0], invocation.inputs, call.varied + state, scalars)
        rule = self._reference.spec.rule
        if recorded.escape and rule.equivalence != "bitwise" and not (rule.atol or rule.rtol or self._reference.check):
            message = f"it computes outside PyTorch, through {recorded.escape}, where rounding cannot be simulated"
            raise ProblemError("bad_setting", f"{message}; use torch operations, or set TOLERANCE")
        return recorded

    def _require_meant(self, native: dict[str, Tensor], case: Case, variant: Variant) -> None:
        """Infinities that plain values give too are masks, and must be matched. Others come from our variation."""
        masks = {label: oracle.not_finite(tensor) for label, tensor in native.items()}
        if case.values == PLAIN or not any(mask.any() for mask in masks.values()):
            return
        plain = case.but(values=PLAIN, values_of=None)
        with self._reference_code(case):
            usual = self._run_natively(self._call_as_made(plain, variant), plain)[0]
        if any(label not in usual or not torch.equal(m, oracle.not_finite(usual[label])) for label, m in masks.items()):
            raise ProblemError("skipped", "the reference is not finite")

    @contextlib.contextmanager
    def _reference_code(self, case: Case) -> Iterator[None]:
        """A reference may refuse values that `make_inputs` never makes, but not those that it does."""
        try:
            with user_code(self._root, "`reference`"):
                yield
        except ProblemError as error:
            if error.problem.kind == "raised" and case.values != PLAIN:
                raise ProblemError("skipped", "the reference raises") from error
            raise


@contextlib.contextmanager
def _naming(point: Point) -> Iterator[None]:
    try:
        yield
    except ProblemError as error:
        error.problem.message += f", at {describe_point(point)}"
        raise
