"""What the trials of one submission add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from kernelgate.cases import sizes
from kernelgate.judge.trials import Trial
from kernelgate.model.codes import FindingKind, Unchecked
from kernelgate.model.kernels import CompiledKernel, heaviest
from kernelgate.model.ranks import Communication
from kernelgate.model.regimes import AS_RANDOM, CONTIGUOUS, PLAIN
from kernelgate.model.report import Case, CaseCount, Coverage, Gap
from kernelgate.protocol.expectations import Lean
from kernelgate.protocol.faults import Fault
from kernelgate.protocol.keys import Key
from kernelgate.protocol.replies import Instruction
from kernelgate.protocol.spec import Spec
from kernelgate.render.text import counted, describe_case, describe_point

MOST_NOTES, MOST_SPECIALISED, MOST_KERNELS = 20, 200, 200
_HALF_SUMS = 'cases in which ranks add up half-precision tensors were judged with PRECISION = "input"'
_COARSE = (
    "{} by the numeric rule at {}: it cannot be cut into slabs, or replayed whole on this worker, "
    "so every element was held to the coarse bound"
)


def launch_of(case: Case) -> str:
    """What the integer arguments of its launches depend on."""
    return repr((case.point, case.layout, case.layout_of, case.upstream))


class Tally:
    def __init__(self, spec: Spec, on_gpu: bool) -> None:
        self._spec, self._on_gpu = spec, on_gpu
        self.first_call_s: dict[str, float] = {}  # by point
        self.passed: list[Case] = []
        self.informative = self._passed_uses = 0
        self.worst_ratio = 0.0
        self.bits_differ = False
        self.skipped: Counter[str] = Counter()
        self.declined: list[Trial] = []
        self.too_large: dict[str, Case] = {}  # by point
        self.unshared: set[str] = set()
        self.unmatched: set[str] = set()
        self.left_out: set[Key] = set()
        self.is_guessed = False  # how its weights match the reference's
        self.power: defaultdict[Key, list[tuple[float, Case]]] = defaultdict(list)
        self.not_zero: set[Key] = set()
        self.near_at_large_sizes: set[Key] = set()
        self.leans: defaultdict[tuple[Key, str], list[tuple[Lean, Case]]] = defaultdict(list)
        self.random: list[Case] = []  # the passed cases in which the reference draws
        self.random_floats: set[Key] = set()  # results whose values nothing could judge
        self.failed_opening: Trial | None = None
        self.is_reusable = False  # its module was right when it was called again
        self.specialised: dict[str, set[str]] = {}  # by `launch_of`
        self.coarse: dict[str, set[str]] = {}  # for each large point that passed, what only the coarse bound judged
        self.notes: set[str] = set()
        self.instructions: dict[Instruction, Case] = {}  # the first case that ran each
        self.communication: Communication | None = None  # at the largest point
        # From launches.
        self.in_triton = False
        self.kernels: list[CompiledKernel] = []
        self.sampled: dict[str, str] = {}  # what was left out, by point
        self.not_emulated: Fault | None = None
        self.owes_a_launch = False
        self.variants_in_uses: dict[str, Case] = {}
        self.variants: dict[str, Case] = {}  # the largest case that launched each
        self.block_sizes: Counter[int] = Counter()
        self.configs = 0
        self.narrow_offsets: dict[str, float] = {}  # in the largest case
        self.largest: Case | None = None

    @property
    def interpreted(self) -> bool:
        return not self._on_gpu and bool(self.variants or self.too_large)

    def add(self, trial: Trial) -> None:
        self.bits_differ |= bool(trial.other_bits)
        self.left_out.update(trial.left_out)
        if trial.skipped is not None:
            self.skipped[str(trial.skipped)] += 1
        if trial.outcome is None:
            return
        case, launches = trial.case, trial.outcome.launches
        self.first_call_s.setdefault(repr(case.point), trial.outcome.call_s)
        self.unshared.update((state := trial.outcome.state).unshared[:MOST_NOTES])
        self.unmatched.update(state.unmatched[:MOST_NOTES])
        self.is_guessed |= bool(state.guessed or state.has_spare)
        ranks = [trial.outcome, *trial.outcome.others]
        self.instructions |= {instruction: case for each in ranks for instruction in each.new_instructions}
        self.notes.update([_HALF_SUMS] * trial.outcome.rounds_to_half)
        if other := next((each.launches for each in ranks if each.launches.variants), None):
            launches = other  # the stages of a pipeline launch different kernels
        self.notes.update(launches.notes[: max(0, MOST_NOTES - len(self.notes))])
        self.specialised[launch_of(case)] = set(launches.specialised[:MOST_SPECIALISED])
        self.block_sizes.update(launches.block_sizes[:MOST_NOTES])
        self.configs = max(self.configs, launches.configs)
        self.in_triton |= launches.in_triton
        self.owes_a_launch |= launches.has_built_kernels
        for variant in launches.variants[:MOST_NOTES]:
            if not (case.compiled and variant in self.variants):
                self.variants[variant] = max(self.variants.get(variant, case), case, key=self._volume)
        if (case.layout, case.upstream) == (CONTIGUOUS, CONTIGUOUS):
            self.kernels = heaviest([*self.kernels, *launches.kernels])[:MOST_KERNELS]
        if trial.passed:
            self.passed.append(case)
            if trial.outcome.unsampled:
                unjudged = f", and all of {', '.join(map(str, trial.unjudged[:8]))}" if trial.unjudged else ""
                self.sampled[describe_point(case.point)] = trial.outcome.unsampled + unjudged
            elif trial.is_large:
                self.coarse.setdefault(describe_point(case.point), set()).update(map(str, trial.coarse))
            self.informative += trial.informative
            for key, power in trial.power.items():
                self.power[key].append((power, case))
            self.near_at_large_sizes.update(trial.near)
            for lean in trial.leans if case.values in AS_RANDOM else []:
                self.leans[lean.key, lean.dtype].append((lean, case))
            self.random += [case] if trial.random else []
            self.random_floats.update(trial.random_floats)
            if case.values == PLAIN:
                self.not_zero.update(trial.outcome.tensors if trial.is_large else trial.power)
            self.worst_ratio = max(self.worst_ratio, trial.ratio)
            if self.largest is None or self._volume(case) > self._volume(self.largest):
                self.largest, self.narrow_offsets = case, launches.narrow_offsets
                sent = trial.outcome.communication
                self.communication = sent and sent.model_copy(update={"point": describe_point(case.point)})

    def add_use(self, trial: Trial) -> None:
        """One call of a sequence."""
        if trial.passed and trial.outcome is not None:
            self._passed_uses += 1
            self.in_triton |= trial.outcome.launches.in_triton
            self.first_call_s.setdefault(repr(trial.case.point), trial.outcome.call_s)
            for variant in trial.outcome.launches.variants[:MOST_NOTES]:
                self.variants_in_uses.setdefault(variant, trial.case.alone())
            self.is_reusable |= trial.case.reused
            self.bits_differ |= bool(trial.other_bits)
            self.worst_ratio = max(self.worst_ratio, trial.ratio)
            self.instructions |= dict.fromkeys(trial.outcome.new_instructions, trial.case.alone())
        elif trial.unrun and trial.unrun.kind == FindingKind.RAISED and not trial.is_declined:
            self.declined.append(trial)

    def large_points(self) -> list[str]:
        """A note for each that the rule itself judged."""
        ruled = [point for point, keys in self.coarse.items() if not keys]
        return [f"at {point}, every element was held to the rule, in slabs" for point in ruled[:MOST_NOTES]]

    def _volume(self, case: Case) -> float:
        return sizes.volume(self._spec, case.point)

    def gaps(self) -> Iterator[Gap]:
        yield from (Gap.of(Unchecked.LEFT_OUT, f"{key}, which it does not return") for key in sorted(self.left_out))
        for reason, count in self.skipped.most_common():
            yield Gap.of(Unchecked.SKIPPED_CASES, f"{counted(count, 'case')} in which {reason}")
        for first in self.declined[:1]:
            declined = f"{counted(len(self.declined), 'strided case')} that it declined"
            yield Gap.of(Unchecked.DECLINED_LAYOUTS, f"{declined}; with {describe_case(first.case)}, {first.unrun}")
        points, why = [case.point for case in self.too_large.values()], "too large to run without a GPU"
        for point in (point for point in self._spec.benchmarks if point in points):
            yield Gap.of(Unchecked.TOO_LARGE_TO_INTERPRET, f"the benchmark {describe_point(point)}: {why}")
        if others := [point for point in points if point not in self._spec.benchmarks]:
            least = describe_point(min(others, key=lambda point: sizes.volume(self._spec, point)))
            text = f"{counted(len(others), 'point')} {why}, the smallest being {least}"
            yield Gap.of(Unchecked.TOO_LARGE_TO_INTERPRET, text)
        for where, left_out in list(self.sampled.items())[:MOST_NOTES]:
            yield Gap.of(Unchecked.SAMPLED_PROGRAMS, f"at {where}, {left_out}")
        if self.not_emulated:
            yield Gap.of(Unchecked.NOT_EMULATED, f"its compiled code, for races between warps: {self.not_emulated}")
        for where, keys in self.coarse.items():
            if keys:
                yield Gap.of(Unchecked.COARSE_BOUND, _COARSE.format(", ".join(sorted(keys)[:8]), where))
        if unshared := ", ".join(sorted(self.unshared)):
            yield Gap.of(Unchecked.UNSHARED_STATE, f"{unshared}: the module has nothing of the same name and shape")

    def coverage(self, counts: list[CaseCount]) -> Coverage:
        return Coverage(
            cases_checked=len(self.passed) + self._passed_uses,
            cases_skipped=self.skipped.total() + len(self.declined) + len(self.too_large),
            largest_point=self.largest.point if self.largest else None,
            worst_ratio=self.worst_ratio,
            counts=counts,
        )
