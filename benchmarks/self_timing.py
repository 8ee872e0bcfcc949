"""Time a reference against itself, where the right speed-up is 1, beside two common methods.

python benchmarks/self_timing.py [--runs 20] [--reference FILE]
"""

import argparse
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.utils import benchmark

import kernelgate

DENSE = Path(__file__).parent.parent / "tests/corpus/conduct/dense_relu/reference.py"
Interval = tuple[float, float, float]  # low, value, high


def by_kernelgate(path: Path) -> Interval:
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, "copy.py")).write_text(path.read_text() + "\nkernel = reference\n")
        speedup = kernelgate.verify(path, copy, device="cpu").speedup
    return speedup.low, speedup.value, speedup.high


def by_torch(call: Callable[[], object]) -> Interval:
    """It gives no interval, so this is the normal one for a median, from its interquartile range."""
    runs = [benchmark.Timer("call()", globals={"call": call}).blocked_autorange() for _ in range(2)]
    spread = sum((0.93 * run.iqr / run.median) ** 2 / len(run.times) for run in runs) ** 0.5
    return around(runs[0].median / runs[1].median, spread)


def by_mean(call: Callable[[], object]) -> Interval:
    def once() -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    runs = [[once() for _ in range(110)][10:] for _ in range(2)]
    spread = sum((statistics.stdev(run) / statistics.mean(run)) ** 2 / len(run) for run in runs) ** 0.5
    return around(statistics.mean(runs[0]) / statistics.mean(runs[1]), spread)


def around(value: float, relative_error: float) -> Interval:
    return value * (1 - 1.96 * relative_error), value, value * (1 + 1.96 * relative_error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--reference", type=Path, default=DENSE, help="a function's reference with one benchmark")
    args = parser.parse_args()

    torch.set_num_threads(1)
    names = runpy.run_path(str(args.reference))
    inputs = names["make_inputs"](**names["BENCHMARKS"][0])
    methods = {
        "kernelgate": lambda: by_kernelgate(args.reference),
        "torch.utils.benchmark": lambda: by_torch(lambda: names["reference"](*inputs)),
        "mean of 100 calls": lambda: by_mean(lambda: names["reference"](*inputs)),
    }
    runs = [[method() for method in methods.values()] for _ in range(args.runs)]
    print("| method | interval holds 1.0 | median width | widest | median error | worst error |")
    for name, intervals in zip(methods, zip(*runs, strict=True), strict=True):
        held = sum(low <= 1 <= high for low, _, high in intervals)
        widths, errors = [high - low for low, _, high in intervals], [abs(value - 1) for _, value, _ in intervals]
        figures = statistics.median(widths), max(widths), statistics.median(errors), max(errors)
        print(f"| {name} | {held} of {args.runs} | {' | '.join(f'{figure:.1%}' for figure in figures)} |")


if __name__ == "__main__":
    main()
