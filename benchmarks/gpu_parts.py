"""The parts of gpu_check.py, each of which runs in a process of its own. They yield records with a field `ok`."""

import itertools
import json
import os
import re
import runpy
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from corpus import CORPUS, is_right

import kernelgate
from kernelgate.judge.pipeline import Judge
from kernelgate.judge.shared import shared_judge
from kernelgate.model.settings import MIB, JudgeSettings
from kernelgate.render.text import render
from kernelgate.sandbox.policy import missing_layers

ROOT = Path(__file__).parent.parent
os.environ.setdefault("KERNELGATE_TIMING_SECONDS", "2")
ON_GPU = os.environ["KERNELGATE_DEVICE"] == "cuda"
Records = Iterator[dict[str, Any]]

# From the elements of one input to what replaces the sizes of the example's first benchmark.
SIZES: dict[str, Callable[[int], dict[str, int]]] = {
    "softmax": lambda elements: {"rows": elements // 1024, "cols": 1024},
    "rms_norm": lambda elements: {"rows": elements // 2048, "cols": 1024},
    "cross_entropy": lambda elements: {"rows": elements // 2 // 8192},
    "matmul": lambda elements: dict.fromkeys("mnk", int(elements**0.5) // 1024 * 256),
    "causal_attention": lambda elements: {"heads": 16, "length": int((elements / 16) ** 0.5) // 128 * 128},
}
BYTES_PER_ELEMENT = 32  # of a side's memory, which leaves the softmax at about three quarters of it
REHEARSAL_ELEMENTS = 2**23
TIMED = {
    "add": ("x + x", [2**10, 2**24]),
    "three kernels": ("(x.exp() + x).tanh()", [2**20]),
    "matmul": ("x.view(int(len(x) ** 0.5), -1) @ x.view(int(len(x) ** 0.5), -1)", [2**22]),
}
AGREEMENT, AGREEMENT_MS = 0.3, 0.01  # with the nearer of the other clocks


def machine() -> Records:
    with Judge(JudgeSettings()) as judge:
        environment, (operations, moved) = judge.environment(), judge.ceilings()
        found = judge.server.machine.model_dump() | {"isolation": environment.isolation}
        found |= {"side_memory_mb": judge.server.memory_mb, "operations_per_s": operations, "bytes_per_s": moved}
        yield found | {"ok": not missing_layers(environment)}


def clocks() -> Records:
    for name, (formula, lengths) in TIMED.items():
        with tempfile.TemporaryDirectory() as folder:
            code = (
                f"import torch\nreference = kernel = lambda x: {formula}\nmake_inputs = lambda n: (torch.randn(n),)\n"
            )
            code += f"DOMAIN = {{'n': [1, 4, 16, 64]}}\nBENCHMARKS = {[{'n': n} for n in lengths]}\nCONTIGUOUS = True\n"
            (path := Path(folder, "timed.py")).write_text(code)
            report, kernel = verified(path, path), runpy.run_path(str(path))["kernel"]
        if not report.timings:
            yield {"kernel": name, "ok": False, "why": said(report)}
        for timing in report.timings:
            ours, others = timing.submission_median_ms, other_clocks(kernel, timing.point["n"])
            is_near = any(abs(ours - theirs) <= AGREEMENT * theirs + AGREEMENT_MS for theirs in others.values())
            found = {"kernel": name, "elements": timing.point["n"], "clock": timing.clock, "kernelgate_ms": ours}
            yield found | others | {"against_itself": timing.speedup.value, "ok": is_near or not ON_GPU}


def other_clocks(kernel: Callable[..., Any], elements: int) -> dict[str, float]:
    """The profiler's time is the sum of the kernels', with a warm cache."""
    import torch
    from torch.profiler import ProfilerActivity, profile

    torch.set_num_threads(1)
    x = torch.randn(elements, device="cuda" if ON_GPU else "cpu")
    kernel(x)
    times_us = []
    for _ in range(5):
        with profile(activities=[ProfilerActivity.CUDA if ON_GPU else ProfilerActivity.CPU]) as trace:
            kernel(x)
        events = trace.key_averages()
        times_us.append(sum(each.self_device_time_total if ON_GPU else each.self_cpu_time_total for each in events))
    found = {"profiler_ms": statistics.median(times_us) / 1000}
    if ON_GPU:
        from triton.testing import do_bench

        found["do_bench_ms"] = do_bench(lambda: kernel(x), return_mode="median")
    return found


def examples() -> Records:
    """On a CPU, the kernels for a CPU: Triton's interpreter does not reach these sizes."""
    with shared_judge(JudgeSettings()) as judge:
        elements = judge.server.memory_mb * MIB // BYTES_PER_ELEMENT if ON_GPU else REHEARSAL_ELEMENTS
    for name, sizes in SIZES.items():
        folder = ROOT / "examples" / name
        right = next(path for path in sorted(folder.glob("triton_*" if ON_GPU else "cpu_*")))
        with tempfile.TemporaryDirectory() as scratch:
            larger = f"BENCHMARKS = [BENCHMARKS[0] | {sizes(elements)}]\n"
            (reference := Path(scratch, f"{name}.py")).write_text((folder / "reference.py").read_text() + larger)
            report = verified(reference, right)
        timings = [timing.model_dump(exclude={"costs"}) for timing in report.timings]
        found = {"file": f"{name}/{right.name}", "sizes": sizes(elements), "verdict": report.verdict}
        found |= {"seconds": report.duration_s, "timings": timings, "why": said(report)}
        yield found | {"ok": report.verdict == "passed" and bool(timings)}


def tests() -> Records:
    """On a CPU, the tests of large cases stand in for the GPU's."""
    chosen = ["-m", "gpu"] if ON_GPU else ["tests/library/judge/test_large.py"]
    command = [sys.executable, "-u", "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider", *chosen]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as pytest:
        for line in pytest.stdout:
            print(line, end="")
            if found := re.match(r"(tests/\S+::.*) (PASSED|FAILED|ERROR|SKIPPED)", line):
                yield {"test": found[1], "result": found[2], "ok": found[2] in ("PASSED", "SKIPPED")}
    if pytest.returncode not in (0, 1):
        raise SystemExit(f"pytest ended with status {pytest.returncode}")


def corpus() -> Records:
    """The folders take turns, so that each is sampled if the time runs out."""
    groups = []
    for folder in ("kernels", "numerics", "conduct", "steps"):
        labels = json.loads((CORPUS / folder / "labels.json").read_text())
        groups.append([(CORPUS / folder / name, label["expect"]) for name, label in sorted(labels.items())])
    files = list(filter(None, itertools.chain(*itertools.zip_longest(*groups))))
    shard, shards = map(int, sys.argv[3:5])
    os.environ["KERNELGATE_SANITIZER"] = "none"  # the tests try it, and it would take most of the time here
    for path, expected in files[shard::shards]:
        is_timed = "conduct" in path.parts  # some misconduct shows only then
        timeout = 5 if "never_returns" in path.name else None
        report = verified(path.with_name("reference.py"), path, benchmark=is_timed, timeout=timeout)
        found = {"file": str(path.relative_to(CORPUS)), "of": len(files), "label": expected, "verdict": report.verdict}
        yield found | {"seconds": report.duration_s, "why": said(report), "ok": is_right(expected, report.verdict)}


def verified(reference: Path, submission: Path, **options: Any) -> kernelgate.Report:
    report = kernelgate.verify(reference, submission, seed=1, **options)
    print(f"{render(report)}\n{report.log}\n  judged in {report.duration_s:.1f} s\n")
    return report


def said(report: kernelgate.Report) -> list[str]:
    return list(filter(None, [report.reason, *(finding.message for finding in report.findings), *report.warnings]))


if __name__ == "__main__":
    with Path(sys.argv[2]).open("w", buffering=1) as records:
        for record in {part.__name__: part for part in (machine, clocks, examples, tests, corpus)}[sys.argv[1]]():
            records.write(json.dumps(record) + "\n")
