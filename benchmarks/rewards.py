"""Verdicts a minute on KernelBench samples at reduced sizes, against a process for each with five trials of allclose.

python benchmarks/rewards.py CHECKOUT/KernelBench/level1 CHECKOUT/KernelBench/level2 [--problems 25]
"""

import argparse
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelgate.judge.bench import Bench, usual_jobs
from kernelgate.judge.evaluation import kernel_of, options_of, reference_of
from kernelgate.judge.shared import shared_judge
from kernelgate.model.evaluations import Sample
from kernelgate.model.settings import JudgeSettings

# Three are right, three wrong, and two do not run.
RESULTS = ["y", "y.clone()", "y.contiguous()", "y * 1.01", "y + 0.01", "y[..., None]", "y.missing()", "(y"]
KERNEL = (
    "class ModelNew(Model):\n    def forward(self, *inputs):\n        y = super().forward(*inputs)\n        return {}\n"
)
PLAIN = """
import sys, torch
exec(sys.argv[1]); exec(sys.argv[2])
def built(kind):
    torch.manual_seed(0)
    return kind(*get_init_inputs())
theirs, ours = built(Model), built(ModelNew)
with torch.no_grad():
    for _ in range(5):
        inputs = get_inputs()
        assert torch.allclose(theirs(*inputs), ours(*inputs), atol=1e-4, rtol=1e-4)
"""


def at_sizes(problem: str, sizes: dict[str, str]) -> str:
    """Each size is set again after every line that may assign it, so that those computed from it follow."""
    lines = []
    for line in problem.splitlines():
        assigned = re.findall(r"\w+", line.partition("=")[0]) if re.match(r"\w[\w, ]*=", line) else []
        lines += [line, *(f"{name} = {sizes[name]}" for name in assigned if name in sizes)]
    return "\n".join(lines)


def plainly(problem: str, kernel: str) -> int:
    command, environment = [sys.executable, "-c", PLAIN, problem, kernel], os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, env=environment, capture_output=True, check=False).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--problems", type=int, default=25)
    asked = parser.parse_args()
    files = random.Random(0).sample(
        sorted(file for each in asked.folders for file in each.glob("*.py")), asked.problems
    )
    terms = {"require": [], "benchmark": False, "reduce_sizes": True}
    samples = [
        Sample(reference=file.read_text(), kernel=KERNEL.format(result), **terms)
        for file in files
        for result in RESULTS
    ]
    jobs, started = [(each, reference_of(each), kernel_of(each)) for each in samples], time.monotonic()
    with shared_judge(JudgeSettings()) as judge, Bench(judge, cores := usual_jobs(judge)) as bench:
        judged = list(bench.verify_all(jobs, options_of(samples[0])))
    ours = 60 * len(samples) / (time.monotonic() - started)
    print(f"kernelgate: {ours:.0f} a minute on {cores} cores;", dict(Counter(each.verdict for _, each in judged)))
    sizes = {
        sample.reference: {name: size.used for name, size in report.peer.sizes.items()}
        for sample, report in judged
        if report.peer
    }
    pairs, started = (
        [(at_sizes(each.reference, sizes[each.reference]), each.kernel) for each in samples],
        time.monotonic(),
    )
    with ThreadPoolExecutor(cores) as pool:
        passed = list(pool.map(lambda pair: plainly(*pair), pairs)).count(0)
    theirs = 60 * len(samples) / (time.monotonic() - started)
    print(f"a process for each: {theirs:.0f} a minute; {passed} passed\n{ours / theirs:.2f} times as many (goal 2)")


if __name__ == "__main__":
    main()
