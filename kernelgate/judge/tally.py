"""What the trials of one submission add up to."""

from collections import Counter

from kernelgate.cases import sizes
from kernelgate.judge.trials import Trial
from kernelgate.model.report import Case, Coverage
from kernelgate.protocol.replies import Instruction
from kernelgate.protocol.spec import Spec
from kernelgate.render.text import counted, describe_case, describe_point

MOST_NOTES = 20


class Tally:
    def __init__(self, spec: Spec, on_gpu: bool) -> None:
        self._spec, self._on_gpu = spec, on_gpu
        self.first_call_s: dict[str, float] = {}  # by point
        self.passed: list[Case] = []
        self.informative = 0
        self.worst_ratio = 0.0
        self.bits_differ = False
        self.skipped: Counter[str] = Counter()
        self.declined: list[Trial] = []
        self.too_large: dict[str, Case] = {}  # by point
        self.unshared: set[str] = set()
        self.lacks_parameters = False
        self.coarse: dict[str, set[str]] = {}  # for each large point that passed, what only the coarse bound judged
        self.notes: set[str] = set()
        self.gaps: set[str] = set()
        self.instructions: dict[Instruction, Case] = {}  # the first case that ran each
        # From Triton's launches.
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
        if trial.skipped is not None:
            self.skipped[trial.skipped] += 1
        if trial.outcome is None:
            return
        case, launches = trial.case, trial.outcome.launches
        self.first_call_s.setdefault(repr(case.point), trial.outcome.call_s)
        self.unshared.update(trial.outcome.unshared[:MOST_NOTES])
        self.instructions |= dict.fromkeys(trial.outcome.new_instructions, case)
        self.lacks_parameters |= trial.outcome.lacks_parameters
        self.notes.update(launches.notes[: max(0, MOST_NOTES - len(self.notes))])
        self.add_gaps(launches.gaps)
        self.block_sizes.update(launches.block_sizes[:MOST_NOTES])
        self.configs = max(self.configs, launches.configs)
        for variant in launches.variants[:MOST_NOTES]:
            self.variants[variant] = max(self.variants.get(variant, case), case, key=self._volume)
        if trial.passed:
            self.passed.append(case)
            if trial.is_large:
                self.coarse.setdefault(describe_point(case.point), set()).update(trial.coarse)
            self.informative += trial.informative
            self.worst_ratio = max(self.worst_ratio, trial.ratio)
            if self.largest is None or self._volume(case) > self._volume(self.largest):
                self.largest, self.narrow_offsets = case, launches.narrow_offsets

    def add_gaps(self, gaps: list[str]) -> None:
        self.gaps.update(gaps[: max(0, MOST_NOTES - len(self.gaps))])

    def large_points(self) -> list[str]:
        """A note for each that the rule itself judged."""
        ruled = [point for point, labels in self.coarse.items() if not labels]
        return [f"at {point}, every element was held to the rule, in slabs" for point in ruled[:MOST_NOTES]]

    def _volume(self, case: Case) -> float:
        return sizes.volume(self._spec, case.point)

    def coverage(self) -> Coverage:
        gaps = [f"{counted(count, 'case')} in which {reason}" for reason, count in self.skipped.most_common()]
        if self.declined:
            first = self.declined[0]
            declined = counted(len(self.declined), "strided case")
            gaps.append(f"{declined} that it declined; with {describe_case(first.case)}, {first.unrun}")
        too_large = [case.point for case in self.too_large.values()]
        benchmarks = [point for point in self._spec.benchmarks if point in too_large]
        gaps += [f"the benchmark {describe_point(point)}: too large for Triton's interpreter" for point in benchmarks]
        if others := [point for point in too_large if point not in benchmarks]:
            least = describe_point(min(others, key=lambda point: sizes.volume(self._spec, point)))
            gaps.append(
                f"{counted(len(others), 'point')} too large for Triton's interpreter, the smallest being {least}"
            )
        gaps += [
            f"{', '.join(sorted(labels)[:8])} by the numeric rule at {point}: it cannot be cut into slabs, or replayed "
            "whole on this worker, so every element was held to the coarse bound"
            for point, labels in self.coarse.items()
            if labels
        ]
        if self.unshared:
            gaps.append(f"{', '.join(sorted(self.unshared))}: the module has nothing of the same name and shape")
        return Coverage(
            cases_checked=len(self.passed),
            cases_skipped=self.skipped.total() + len(self.declined) + len(self.too_large),
            largest_point=self.largest.point if self.largest else None,
            worst_ratio=self.worst_ratio,
            not_checked=gaps + sorted(self.gaps),
        )
