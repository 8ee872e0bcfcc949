"""Whether a launch's results depend on luck.

A race or a read of unwritten memory is often harmless, as when the value is thrown away. So each is only a suspicion,
until two runs that a GPU could both make give different results.
"""

from collections.abc import Callable, Sequence

from kernelgate.devices.ptx.launch import Launch, Run
from kernelgate.devices.ptx.machine import Event, Kind, Luck
from kernelgate.devices.ptx.steps import LANES

# As floats these are NaN, huge, hugely negative and 0.
GARBAGE = (0xFF, 0x7B, 0xFB, 0x00)
EVERYWHERE = -1
SMALL_WORK = 2**21  # of a launch that is run in both orders


def drawn(launch: Launch, turn: int) -> Luck:
    """Blocks that signal to each other may rely on starting in order."""
    return _luck(turn % 2 == 1 and not launch.program.is_ordered, GARBAGE[turn // 2 % len(GARBAGE)])


def _luck(reverse: bool, garbage: int, *, apart: bool = False, stale: bool = True, site: int = EVERYWHERE) -> Luck:
    return Luck(reverse, apart, stale, garbage, site)


def in_order(launch: Launch, luck: Luck) -> range:
    return range(launch.blocks)[:: -1 if luck.reverse else 1]


class Inquiry:
    """It undoes a finished run, and leaves the memory as another run that a GPU could make."""

    def __init__(self, launch: Launch, first: Run, on_progress: Callable[[], None]) -> None:
        self._launch, self._run, self._on_progress = launch, first, on_progress
        self._work = first.tally.work

    def culprit(self, cleared: set[object]) -> Event | None:
        """`cleared` remembers which suspicions came to nothing in a launch of this form."""
        launch, luck = self._launch, self._run.luck
        is_small = self._work < SMALL_WORK and not launch.program.is_ordered
        try:
            if (found := self._in_this_order(cleared)) or self._run.tally.unsaved or not is_small:
                return found
            if found := self._between_lanes(cleared):
                return found
            self._again(_luck(not luck.reverse, luck.garbage))
            return self._in_this_order(cleared)
        finally:
            self._run.close()

    def _in_this_order(self, cleared: set[object]) -> Event | None:
        if self._run.tally.unsaved:
            return None
        launch, reverse = self._launch, self._run.luck.reverse
        suspicions, fault = self._run.suspicions, self._run.tally.fault
        form = launch.program, launch.grid, launch.block, reverse, *sorted((e.kind, e.site) for e in suspicions)
        if suspicions and (fault.kind or form not in cleared):
            garbage = GARBAGE if any(each.kind != Kind.RACE for each in suspicions) else GARBAGE[:1]
            if found := self._among(suspicions, reverse, garbage):
                return found
            cleared.add(form)
        return fault if fault.kind not in (Kind.NONE, Kind.OVER_BUDGET) else None

    def _between_lanes(self, cleared: set[object]) -> Event | None:
        """Lanes that run in step all read before any of them writes. One by one, such a read comes after the write."""
        launch = self._launch
        form = launch.program, launch.grid, launch.block
        if not launch.program.lanes_may_part or form in cleared or self._work > launch.blocks * SMALL_WORK // 4:
            return None
        is_clear = True
        for reverse in (False, True):
            self._again(_luck(reverse, 0, apart=True))
            if races := [each for each in self._run.suspicions if each.kind == Kind.RACE]:
                is_clear = False  # other values may tell
                if found := self._among(races, reverse, [0], apart=True):
                    return found
        if is_clear:
            cleared.add(form)
        return None

    def _among(
        self, suspicions: list[Event], reverse: bool, garbage: Sequence[int], *, apart: bool = False
    ) -> Event | None:
        usual = self._again(_luck(reverse, 0, apart=apart, stale=False))

        def differs(byte: int, site: int = EVERYWHERE) -> bool:
            return self._again(_luck(reverse, byte, apart=apart, site=site)) != usual

        for byte in filter(differs, garbage):
            suspicions = sorted(suspicions, key=lambda each: each.kind != Kind.RACE)  # which says more
            alone = (each for each in suspicions if differs(byte, each.site))
            return next(alone, suspicions[0]) if suspicions[1:] else suspicions[0]
        return None

    def _again(self, luck: Luck) -> tuple[int, int]:
        """On one thread, since the order of atomic additions changes their rounding. Lanes part in one block only."""
        self._run.close(undo=True)
        self._run = run = Run(self._launch, luck)
        blocks, budget = in_order(self._launch, luck), 4 * self._work + SMALL_WORK
        if luck.apart:
            blocks, budget = range(1), LANES * budget
        run.run(blocks, 1, budget, self._on_progress)
        return run.tally.fault.kind, 0 if run.tally.fault.kind else run.digest()
