"""Capturing both sides at case after case, and comparing their graphs."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from kernelgate.judge.aside import Aside
from kernelgate.judge.capturing import Capturer, RaisedWhenTraced
from kernelgate.judge.endings import Skipped, Undecided
from kernelgate.judge.trials import Trials
from kernelgate.model.codes import Reason
from kernelgate.model.regimes import CONTIGUOUS, PLAIN
from kernelgate.model.report import Case, Progress, Structure
from kernelgate.protocol.calls import Call, Site
from kernelgate.protocol.replies import Instruction
from kernelgate.render.text import describe_case, describe_point
from kernelgate.structural.constants import MOST_CONSTANTS
from kernelgate.structural.divergence import Parting, differing_casts, find_parting
from kernelgate.structural.graph import MAX_ELEMENTS, MAX_NODES, BadGraphError, Graph, TooLargeError
from kernelgate.structural.identity import Identity, compare_graphs
from kernelgate.structural.joining import on_every_rank

# Counted and not timed, so that a seed replays. Once either is spent, the remaining proof cases are left out.
NODE_BUDGET, ELEMENT_BUDGET = 150_000, 2 * MAX_ELEMENTS
MOST_BRANCH_CASES = 32
MOST_LISTED = 50
MOST_REDRAWS = 4

Item = TypeVar("Item")


class GraphsDiffer(Exception):
    def __init__(self, parting: Parting, case: Case) -> None:
        self.parting, self.case = parting, case


class _Unproved(Undecided):
    def __init__(self, reason: str) -> None:
        super().__init__(Reason.NOT_CAPTURABLE, reason)


@dataclass
class GraphCheck:
    """Fills in `structure`. Its methods raise `GraphsDiffer` and `Undecided`."""

    trials: Trials
    theirs: Capturer
    ours: Capturer
    structure: Structure
    rng: random.Random
    aside: Aside  # for the reference, which is captured while the submission is
    sites: list[Site] = field(default_factory=list)
    gaps: dict[str, str] = field(default_factory=dict)  # why the graphs were not compared, by case

    def __post_init__(self) -> None:
        self.traced: set[Instruction] = set()
        self._nodes = self._elements = 0
        self.has_choices = False

    def compare_all(self, cases: list[Case], progress: Callable[[Progress], None]) -> None:
        for done, case in enumerate(cases):
            progress(Progress(stage="comparing graphs", done=done, total=len(cases)))
            if self._nodes > NODE_BUDGET or self._elements > ELEMENT_BUDGET:
                break
            if not self._holds(case) and not done:  # the others may all be degenerate
                why = self.gaps[describe_case(case)]
                raise _Unproved(f"the graphs cannot be compared at {describe_point(case.point)}: {why}")

    def cover(self, untraced: dict[Instruction, Case]) -> None:
        """Every branch that the numeric check took must be in some graph. Functions that no capture entered are
        reached through such a branch, or belong to a fusion."""
        entered = {(instruction.file, instruction.function) for instruction in self.traced}
        tried: dict[str, bool] = {}
        for instruction, case in untraced.items():
            is_entered = (instruction.file, instruction.function) in entered and not instruction.in_fusion
            if instruction in self.traced or not is_entered:
                continue
            plain, line = (
                case.but(values=PLAIN, values_of=None, compiled=False),
                f"{instruction.file}:{instruction.line}",
            )
            if repr(plain) not in tried:
                if len(tried) >= MOST_BRANCH_CASES:
                    raise _Unproved(f"its branches need graphs at over {MOST_BRANCH_CASES} further cases ({line})")
                tried[repr(plain)] = self._holds(plain)
            if not tried[repr(plain)]:
                why = self.gaps[describe_case(plain)]
                raise _Unproved(
                    f"{line} runs only where graphs cannot be compared, as with {describe_case(plain)}: {why}"
                )
            if instruction not in self.traced:
                raise _Unproved(
                    f"it takes another path when it is traced, or on a later call: with {describe_case(case)}, "
                    f"{line} ran code that no graph holds"
                )

    def _holds(self, case: Case) -> bool:
        try:
            case, identity = self._with_equal_picks(case)
        except Skipped as reason:
            self.gaps[describe_case(case)] = str(reason)
            return False
        self._note(identity)
        if identity.faults:
            parting = find_parting(identity)
            self.structure.divergence, parting.divergence.case = parting.divergence, case
            raise GraphsDiffer(parting, case)
        if identity.undefined:
            self.gaps[describe_case(case)] = f"the reference's {identity.undefined[0]} is undefined"
            return False
        self.structure.cases.append(case)
        return True

    def _with_equal_picks(self, case: Case) -> tuple[Case, Identity]:
        for other in (case.but(seed=case.seed + 4 * step) for step in range(MOST_REDRAWS)):
            if (identity := self._compare(other)).picks_alike:
                self.has_choices |= any(node.op == "choice" for node in identity.reference.graph.nodes)
                return other, identity
        raise Skipped("the two sides break a tie differently when they sort or pick")

    def _compare(self, case: Case) -> Identity:
        trials = self.trials
        try:
            as_made = case.but(layout=CONTIGUOUS, layout_of=None, turn=0)
            calls = [trials.reference.call(each, trials.style) for each in (as_made, case)]
            due = self.aside.start(self._reference_graph, as_made, calls[0])
            try:
                capture = self.ours.capture(calls[1], trials.style.step, case)
            except (Undecided, TooLargeError):
                Aside.awaited(due)  # what keeps the reference from being captured is told first
                raise
            theirs = Aside.awaited(due)
            theirs = on_every_rank(theirs, self.ours.ranks) if self.ours.ranks else theirs
            identity = compare_graphs(theirs, capture.graph, self.rng)
        except TooLargeError:
            raise Skipped(
                f"a graph has over {MAX_NODES} steps, {MAX_ELEMENTS} elements or {MOST_CONSTANTS} constants"
            ) from None
        except BadGraphError as error:
            raise _Unproved(f"a graph cannot be evaluated, with {describe_case(case)}: {error}") from None
        except RaisedWhenTraced:
            is_as_made = (case.layout, case.upstream, case.values) == (CONTIGUOUS, CONTIGUOUS, PLAIN)
            if is_as_made or trials.attempt(case).passed:
                raise
            raise Skipped("it declines the case") from None
        self.sites += capture.sites
        self.traced.update(capture.instructions)
        self._nodes += len(theirs.nodes) + len(capture.graph.nodes)
        self._elements += identity.cost
        return identity

    def _reference_graph(self, case: Case, call: Call) -> Graph:
        reference, style = self.trials.reference, self.trials.style

        def capture() -> Graph:
            if not self.theirs.alive:
                self.theirs.open()
            try:
                return self.theirs.capture(call, style.step, case).graph
            except Undecided as why:
                if case.values == PLAIN:
                    raise
                raise Skipped(str(why)) from None  # such as a dropout rate that is no longer zero

        return reference.remembered(("graph", repr(case), style), capture)

    def _note(self, identity: Identity) -> None:
        structure, sides = self.structure, (identity.reference, identity.submission)
        structure.casts = _joined(structure.casts, [] if identity.faults else differing_casts(identity))
        structure.unknown_ops = _joined(structure.unknown_ops, [op for side in sides for op in side.graph.unknown_ops])
        structure.assumptions = _joined(structure.assumptions, identity.constants.readings)


def _joined(old: list[Item], new: list[Item]) -> list[Item]:
    return list(dict.fromkeys([*old, *new]))[:MOST_LISTED]
