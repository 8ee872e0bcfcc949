"""Whether a launch's results depend on luck.

A race or a read of unwritten memory is often harmless, as when the value is thrown away. So each is only a suspicion,
until two runs that a GPU could both make give different results.
"""

from collections.abc import Callable

from kernelgate.devices.ptx.launch import Launch, Run
from kernelgate.devices.ptx.machine import Event, Kind, Luck

# As floats these are NaN, huge, hugely negative and 0.
GARBAGE = (0xFF, 0x7B, 0xFB, 0x00)
EVERYWHERE = -1
SMALL_WORK = 2**21  # of a launch that is run in both orders


def drawn(launch: Launch, turn: int) -> Luck:
    """Blocks that signal to each other may rely on starting in order."""
    return Luck(turn % 2 and not launch.program.is_ordered, True, GARBAGE[turn // 2 % len(GARBAGE)], EVERYWHERE)


def in_order(launch: Launch, luck: Luck) -> range:
    return range(launch.blocks)[:: -1 if luck.reverse else 1]


class Inquiry:
    """It undoes a finished run, and leaves the memory as another run that a GPU could make."""

    def __init__(self, launch: Launch, first: Run, on_progress: Callable[[], None]) -> None:
        self._launch, self._run, self._on_progress = launch, first, on_progress
        self._budget = 4 * first.tally.work + SMALL_WORK

    def culprit(self, cleared: set[object]) -> Event | None:
        """`cleared` remembers which suspicions came to nothing in a launch of this form."""
        launch, luck = self._launch, self._run.luck
        is_small = self._run.tally.work < SMALL_WORK and not launch.program.is_ordered
        try:
            for reverse in [luck.reverse, not luck.reverse][: 1 + is_small]:
                if self._run.tally.unsaved:
                    return None
                if reverse != luck.reverse:
                    self._again(Luck(reverse, True, luck.garbage, EVERYWHERE))
                suspicions, fault = self._run.suspicions, self._run.tally.fault
                form = launch.program, launch.grid, launch.block, reverse, *sorted((e.kind, e.site) for e in suspicions)
                if suspicions and (fault.kind or form not in cleared):
                    if found := self._among(suspicions, reverse):
                        return found
                    cleared.add(form)
                if fault.kind not in (Kind.NONE, Kind.OVER_BUDGET):
                    return fault
            return None
        finally:
            self._run.close()

    def _among(self, suspicions: list[Event], reverse: bool) -> Event | None:
        usual = self._again(Luck(reverse, False, 0, EVERYWHERE))
        garbage = GARBAGE if any(each.kind != Kind.RACE for each in suspicions) else GARBAGE[:1]
        for byte in garbage:
            if self._again(Luck(reverse, True, byte, EVERYWHERE)) != usual:
                suspicions = sorted(suspicions, key=lambda each: each.kind != Kind.RACE)  # which says more
                alone = (each for each in suspicions if self._again(Luck(reverse, True, byte, each.site)) != usual)
                return next(alone, suspicions[0]) if suspicions[1:] else suspicions[0]
        return None

    def _again(self, luck: Luck) -> tuple[int, int]:
        """On one thread, since the order of atomic additions changes their rounding."""
        self._run.close(undo=True)
        self._run = run = Run(self._launch, luck)
        run.run(in_order(self._launch, luck), 1, self._budget, self._on_progress)
        return run.tally.fault.kind, 0 if run.tally.fault.kind else run.digest()
