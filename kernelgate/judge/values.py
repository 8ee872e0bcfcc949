"""Holding results to the rule, once their shapes and dtypes are right. See docs/reference/large.md."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelgate.judge.endings import Undecided
from kernelgate.judge.reference import ReferenceHandle, as_expected
from kernelgate.model.codes import Reason
from kernelgate.model.regimes import PLAIN
from kernelgate.model.report import Case, Rule
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Style, Window
from kernelgate.protocol.expectations import QUICK_RUNS, RUNS, Cut, Judgement, Lean, Rows, Screen, Screened, Wrong
from kernelgate.protocol.keys import Key
from kernelgate.protocol.requests import Tensors
from kernelgate.render.text import describe_point

CLOSE_RATIO = 0.5
NEAR = 0.25
PART_RUNS = (1, 2, QUICK_RUNS, RUNS)
ZOOM_SHARE = 16  # of a slab: the rows around its worst element, which get all runs first
_AS_WRONG = 0.1  # a slab that is this far from the reference, against the failing one, is named with it


@dataclass
class Assessment:
    other_bits: list[Key] = field(default_factory=list)  # the tensors whose bits differ from the reference's
    ratio: float = 0.0
    wrong: Wrong | None = None
    informative: bool = True
    patterns: list[str] = field(default_factory=list)
    coarse: list[Key] = field(default_factory=list)  # the tensors that the rule could not be applied to
    power: dict[Key, float] = field(default_factory=dict)  # in a small case, of the tensors that are not zero
    leans: list[Lean] = field(default_factory=list)
    near: list[Key] = field(default_factory=list)  # in a large one, those nearer to the reference's than to its half


@dataclass
class Comparison:
    """One case's results. `native` holds the reference's own, without those that are excused."""

    reference: ReferenceHandle
    case: Case
    style: Style
    rule: Rule
    actual: Tensors
    native: Tensors
    random: Sequence[Key] = ()  # whose distribution is judged in place of their values

    def __post_init__(self) -> None:
        self._ask, self.case = self.reference.comparer.ask, as_expected(self.case)
        self._unjudged = [key for key in self.native if self.reference.spec.has_check and key.role == "output"]
        self._unjudged += self.random
        self._found = Assessment()

    def assess(self, *, is_large: bool) -> Assessment:
        found = self._found
        if is_large:
            self._in_slabs()
        else:
            self._whole()
        judged = [key for key in found.other_bits if key not in self._unjudged]
        if judged and found.wrong is None and self.rule.equivalence == "bitwise":
            found.wrong = self._ask(requests.CompareBits(**self._sides(judged[:1]))).wrong
        return found

    def _sides(self, keys: list[Key]) -> dict[str, Tensors]:
        return {
            name: {key: side[key] for key in keys} for name, side in (("actual", self.actual), ("native", self.native))
        }

    def _whole(self) -> None:
        """The quick allowance is never the larger, so only what comes close to it needs the thorough one."""
        for runs in (QUICK_RUNS, RUNS):
            expectation = self.reference.expectation(self.case, self.style, self.rule.precision, runs)
            due = expectation.model_copy(update={"tensors": {key: expectation.tensors[key] for key in self.native}})
            actual = {key: self.actual[key] for key in self.native}
            judgement = self._ask(requests.Compare(actual=actual, expectation=due, unjudged=self._unjudged))
            if judgement.ratio <= CLOSE_RATIO:
                break
        found = self._found
        found.other_bits, found.ratio, found.wrong = judgement.other_bits, judgement.ratio, judgement.wrong
        found.informative, found.leans = expectation.informative, judgement.leans
        judged = {key: each for key, each in due.tensors.items() if key not in self.random}
        found.power = {key: each.power for key, each in judged.items() if not each.is_zero}

    def _in_slabs(self) -> None:
        found = self._found
        found.other_bits = self.reference.comparer.distance(self.actual, self.native).other_bits
        keys = [key for key in found.other_bits if key not in self._unjudged]
        found.near = list(self.native)
        if not keys or self.rule.equivalence == "bitwise":
            return
        self._cut = cut = self.reference.cached(requests.FindCut(case=self.case, style=self.style))
        tolerated = min(self.rule.rtol, 1) / 2  # it is a share of the truth, which is not known here
        relative = {key: cut.least_noise.get(key, 0) + tolerated for key in keys}
        self._screen = Screen(relative=relative, absolute=self.rule.atol)
        screened = dict(self._ask(requests.ScreenSlabs(**self._sides(keys), cut=cut, screen=self._screen)))
        found.near = [key for key in found.near if key not in screened or self._is_near(key, screened[key])]
        passed = [slab.ratio for slabs in screened.values() for slab in slabs if slab.ratio <= 1]
        found.ratio = max(passed, default=0.0)
        suspects = [key for key in keys if any(slab.ratio > 1 for slab in screened[key])]

        left = [key for key in suspects if key not in (*cut.results, *cut.summed)]
        left += self._by_slab({key: screened[key] for key in suspects if key in cut.results})
        if (summed := [key for key in suspects if key in cut.summed]) and found.wrong is None:
            left += self._settle(summed, cut, None)
        if left and found.wrong is None:
            left = self._settle(left, None, None)
        if left and found.wrong is None:
            self._coarsely(left)

    def _is_near(self, key: Key, slabs: list[Screened]) -> bool:
        """A jump may move a few elements a long way, and any index."""
        return self.native[key].dtype.kind in "biu" or statistics.median(slab.distance for slab in slabs) < NEAR

    def _by_slab(self, screened: dict[Key, list[Screened]]) -> list[Key]:
        """The furthest slabs first. Returns the results that turn out not to be made of their slabs'."""
        slabs, doubted = self._cut.slabs, []
        for at in sorted(
            range(len(slabs)), key=lambda at: -max((s[at].distance for s in screened.values()), default=0)
        ):
            if keys := [key for key in screened if screened[key][at].ratio > 1 and key not in doubted]:
                doubted += self._settle(keys, self._cut, slabs[at])
            if (wrong := self._found.wrong) is not None:
                self._found.patterns += self._where(wrong, screened[wrong.key], at)
                break
        return doubted

    def _settle(
        self, keys: list[Key], cut: Cut | None, rows: Rows | None, counts: tuple[int, ...] = PART_RUNS
    ) -> list[Key]:
        """Adds runs until every element is within its allowance, or all are made. Returns the keys left open."""
        found, of_case = self._found, {"case": self.case, "style": self.style, "precision": self.rule.precision}
        for runs in counts:
            part = requests.ExpectPart.model_validate(of_case | {"runs": runs, "keys": keys, "cut": cut, "rows": rows})
            if (expectation := self.reference.ask(part)) is None:
                return keys
            windows = {key: self._window(key, rows) for key in keys} if rows else {}
            judgement = self._ask(
                requests.ComparePart(
                    **self._sides(keys),
                    windows=windows,
                    screen=self._screen,
                    expectation=expectation,
                    explain=runs == RUNS,
                )
            )
            if not (judgement.wrong or judgement.doubted):
                found.ratio, found.informative = (
                    max(found.ratio, judgement.ratio),
                    found.informative and expectation.informative,
                )
                return []
            if rows and runs == PART_RUNS[1] and self._fails_closely(judgement, rows):
                return []
        found.ratio, found.wrong = max(found.ratio, judgement.ratio), judgement.wrong
        if judgement.wrong is not None and rows is not None:
            judgement.wrong.picture, judgement.wrong.shape_patterns = None, []  # of a few rows, they would mislead
            self._counted_in = windows[judgement.wrong.key]
        return judgement.doubted

    def _fails_closely(self, judgement: Judgement, rows: Rows) -> bool:
        """All runs on a few rows cost far less than on a slab, and most faults show there."""
        if (
            judgement.wrong is None
            or (count := max(2, (rows.stop - rows.start) // ZOOM_SHARE)) >= rows.stop - rows.start
        ):
            return False
        key, index = judgement.wrong.key, judgement.wrong.mismatch.index
        dim = self._cut.results[key]
        start = min(index[dim] * self._cut.rows // self.native[key].shape[dim], rows.stop - count)
        self._settle([key], self._cut, Rows(start=start, stop=start + count), (RUNS,))
        return self._found.wrong is not None

    def _window(self, key: Key, rows: Rows) -> Window:
        return self._cut.window(self._cut.results[key], self.native[key].shape, rows)

    def _where(self, wrong: Wrong, screened: list[Screened], failing: int) -> list[str]:
        least, key, near = _AS_WRONG * screened[failing].distance, wrong.key, self._counted_in
        alike = [
            rows
            for rows, slab in zip(self._cut.slabs, screened, strict=True)
            if slab.distance >= least and slab.ratio > 1
        ]
        span = self._window(key, Rows(start=alike[0].start, stop=alike[-1].stop))
        return [
            f"{len(alike)} of {len(screened)} slabs have errors of about this size, between indices {span.start} and "
            f"{span.stop - 1} of dimension {span.dim}",
            f"wrong elements were counted only from index {near.start} to {near.stop - 1} of that dimension",
        ]

    def _coarsely(self, keys: list[Key]) -> None:
        """Where plain values give a gross error, rounding is not the cause. Varied ones can be ill conditioned."""
        judgement = self._ask(requests.CompareCoarsely(**self._sides(keys), rule=self.rule))
        if not judgement.doubted:
            self._found.coarse = keys
        elif judgement.wrong is not None and self.case.values == PLAIN:
            self._found.ratio, self._found.wrong = judgement.ratio, judgement.wrong
            self._found.patterns.append(
                "by the coarse bound: the result cannot be cut into slabs, or replayed whole here"
            )
        else:
            need = self.reference.ask(requests.DescribeNeed(point=self.case.point, whole=True))
            raise Undecided(
                Reason.NEEDS_MEMORY,
                f"at {describe_point(self.case.point)}, {judgement.doubted[0]} is {judgement.ratio:.3g} times the "
                "coarse bound away from the reference's, and cannot be cut into slabs; "
                f"{need or 'replaying it whole ran out of memory'}",
            )
