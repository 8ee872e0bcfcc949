"""How many KernelBench problems load, and fit a card at their own sizes by kernelgate's estimate. None is run.

python benchmarks/kernelbench_fit.py CHECKOUT/KernelBench/level1 CHECKOUT/KernelBench/level2 [--card-mb 81559]
"""

import argparse
import contextlib
import time
from pathlib import Path

from kernelgate.formats.source import Source
from kernelgate.judge.endings import NotJudged, Undecided
from kernelgate.judge.pipeline import Judge
from kernelgate.model.settings import JudgeSettings
from kernelgate.protocol.machine import SIDE_SHARE


def obstacle(judge: Judge, problem: Path) -> str | None:
    with contextlib.closing(judge.handle(Source.of_reference(problem))) as reference:
        try:
            return next(iter(reference.plan(0).unaffordable_benchmarks), None)
        except (NotJudged, Undecided) as reason:
            return f"DOES NOT LOAD: {reason}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("levels", nargs="+", type=Path)
    parser.add_argument("--card-mb", type=int, default=81559, help="the default is an H100's")
    args = parser.parse_args()
    # This machine's speed says nothing about the card's.
    with Judge(
        JudgeSettings(device="cpu", memory_mb=int(SIDE_SHARE * args.card_mb), reference_timeout=86_400)
    ) as judge:
        for level in args.levels:
            problems, fitting, slowest = sorted(level.glob("*.py")), 0, (0.0, "")
            for problem in problems:
                started = time.monotonic()
                if why := obstacle(judge, problem):
                    print(f"  {problem.stem}: {why}", flush=True)
                fitting, slowest = fitting + (why is None), max(slowest, (time.monotonic() - started, problem.stem))
            print(f"{level.name}: {fitting} of {len(problems)} fit; {slowest[1]} took {slowest[0]:.0f} s", flush=True)


if __name__ == "__main__":
    main()
