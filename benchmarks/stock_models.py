"""Scaffold stock `transformers` models and verify each scaffold structurally, beside one autograd step.

python benchmarks/stock_models.py [NAME ...] [--depth 1] [--example]

Each figure is from a new process with nothing cached. The goals are 60 s for scaffolding and 60 s for verifying a model
of one layer, and 30 s for the structural verdict on examples/llama, which `--example` adds.
"""

import argparse
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import torch

ROOT = Path(__file__).parent.parent
STOCK = runpy.run_path(str(ROOT / "tests" / "support" / "stock_models.py"))
KERNELGATE = Path(sys.executable).with_name("kernelgate")
MODEL_GOAL_S, EXAMPLE_GOAL_S = 60, 30


def timed(*arguments: object) -> tuple[subprocess.CompletedProcess[str], float]:
    started = time.monotonic()
    done = subprocess.run([KERNELGATE, *map(str, arguments)], capture_output=True, text=True)
    return done, time.monotonic() - started


def autograd_step_ms(path: Path) -> float:
    """At the largest point."""
    names = runpy.run_path(str(path))
    function = names["reference"]() if isinstance(names["reference"], type) else names["reference"]
    point = {name: values[0 if name == "dtype" else -1] for name, values in names["DOMAIN"].items()}
    inputs = names["make_inputs"](**point)
    return 1000 * statistics.median(timeit.repeat(lambda: function(*inputs).backward(), number=1, repeat=9))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(STOCK["MODELS"]))
    parser.add_argument("--depth", type=int, default=1)
    parser.add_argument("--example", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    misses = 0
    if args.example:
        reference = ROOT / "examples" / "llama" / "reference.py"
        done, seconds = timed("verify", reference, reference.with_name("triton_step.py"), "--no-bench")
        step_ms = autograd_step_ms(reference)
        print(f"examples/llama: {done.stdout.split()[0]} in {seconds:.0f} s; a step takes {step_ms:.1f} ms")
        misses += done.returncode != 0 or seconds > EXAMPLE_GOAL_S
    with tempfile.TemporaryDirectory() as folder:
        reference, step = Path(folder, "reference.py"), Path(folder, "step.py")
        for name in args.names or ([] if args.example else STOCK["MODELS"]):
            reference.write_text(STOCK["stock_reference"](name, args.depth))
            written, writing_s = timed("scaffold", reference)
            if written.returncode:
                print(f"{name}: no scaffold after {writing_s:.0f} s: {written.stderr.strip()[-600:]}", flush=True)
                misses += 1
                continue
            step.write_text(written.stdout)
            judged, judging_s = timed("verify", reference, step)
            print(
                f"{name}: {len(written.stdout.splitlines())} lines in {writing_s:.0f} s; {judged.stdout.split()[0]} in "
                f"{judging_s:.0f} s; a step takes {autograd_step_ms(reference):.1f} ms",
                *[judged.stdout] * bool(judged.returncode),
                flush=True,
            )
            misses += judged.returncode != 0 or max(writing_s, judging_s) > MODEL_GOAL_S
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
