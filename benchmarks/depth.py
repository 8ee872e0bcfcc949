"""Time the structural decision of the Llama example at one point, on one core, as layers are added.

OPENBLAS_NUM_THREADS=1 python benchmarks/depth.py

The time covers starting both capturing processes from a warm fork server, capturing both graphs, and comparing them.
"""

import contextlib
import os
import random
import statistics
import sys
import time
from pathlib import Path

from kernelgate.formats.source import Source
from kernelgate.judge.capturing import Capturer, ReferenceCapturer
from kernelgate.judge.options import no_references
from kernelgate.judge.pipeline import Judge
from kernelgate.model.report import Case
from kernelgate.model.settings import JudgeSettings
from kernelgate.protocol.calls import Call, Style
from kernelgate.structural.identity import compare_graphs

LLAMA = Path(__file__).parent.parent / "examples" / "llama"
POINT = {"batch": 2, "seq": 8, "kv_heads": 2, "group": 2, "head_dim": 4, "vocab": 32, "dtype": "float32"}
DEPTHS, REPEATS = (6, 12, 24, 48), 3
GOAL_S, MOST_GROWTH = 15.0, 1.25  # at 12 layers; and of the time for each layer, from 12 to 48


def decide(judge: Judge, reference: Source, submission: Source, call: Call) -> tuple[float, float, int]:
    """Seconds to capture and to compare, and the steps of both graphs."""
    started = time.perf_counter()
    theirs = ReferenceCapturer(judge.server, reference, 300, threads=1)
    ours = Capturer(judge.server, submission, 300, entry=None, calling={}, threads=1)
    with contextlib.closing(theirs), contextlib.closing(ours):
        theirs.open()
        ours.bind(ours.open(), no_references)
        graphs = [side.capture(call, step=True).graph for side in (theirs, ours)]
    captured = time.perf_counter()
    identity = compare_graphs(*graphs, random.Random())
    if identity.differing or identity.undefined:
        sys.exit(f"not proved: {identity.differing or identity.undefined}")
    return captured - started, time.perf_counter() - captured, sum(len(graph.nodes) for graph in graphs)


def main() -> int:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # the sandboxes inherit it
    reference = Source.of_reference(LLAMA / "reference.py")
    submission = Source.from_path(LLAMA / "triton_step.py")
    seconds = {}
    with Judge(JudgeSettings(device="cpu")) as judge, contextlib.closing(judge.handle(reference)) as handle:
        print("layers   steps  capture_s  compare_s  total_s  per_layer_s")
        for depth in DEPTHS:
            call = handle.call(Case(point=POINT | {"depth": depth}, seed=0), Style(step=True))
            runs = [decide(judge, reference, submission, call) for _ in range(REPEATS)]
            capture_s, compare_s, nodes = map(statistics.median, zip(*runs, strict=True))
            seconds[depth] = total = capture_s + compare_s
            print(f"{depth:6} {nodes:7} {capture_s:10.2f} {compare_s:10.2f} {total:8.2f} {total / depth:12.3f}")
    return int(seconds[12] > GOAL_S or seconds[48] / 48 > MOST_GROWTH * seconds[12] / 12)


if __name__ == "__main__":
    sys.exit(main())
