"""Reports with every optional part filled in, whose text is whatever a test passes."""

from kernelgate.model.report import Report

MARKUP = '"><img src=x onerror=alert(1)><script>alert(2)<\\script>{{7*7}}'
REFERENCE = b"""import torch

def reference(x):
    return x * 2  # reference-secret

def make_inputs(n):
    return (torch.randn(n),)

DOMAIN = {"n": range(1, 100)}
BENCHMARKS = [{"n": 256}]
"""
KERNEL = b"def kernel(x):\n    return x + x  # kernel-secret\n"


def interval(value):
    return {"value": value, "low": 0.97 * value, "high": 1.03 * value}


def _report(words, hardware, **fields):
    environment = {"device": "cpu", "hardware": hardware, "threads": 1, "versions": {}, "isolation": []}
    counts = [{"aspect": "n", "label": "1", "passed": 3}, {"aspect": "n", "label": "2", "passed": 1, "failed": 1}]
    compiled = {
        "name": words,
        "variant": words,
        "target": words,
        "registers": 32,
        "spilled_bytes": 8,
        "shared_bytes": 0,
    }
    return Report(
        reference="double@1",
        submission="kernel.py",
        seed=7,
        replay=words,
        log=f"log: {words}",
        notes=[words],
        warnings=[words],
        kernels=[compiled],
        coverage={"cases_checked": 40, "not_checked": [words], "counts": counts},
        environment=environment,
        **fields,
    )


def passed(speedup=2.0, words="words", hardware="cpu-a", point="n", rival=None):
    times = {"submission": 1 / speedup, "reference": 1.0, "compiled": 0.8}
    costs = {
        side: {"median_ms": time, "rounds_ms": [0.9 * time, time, 1.1 * time], "peak_bytes": 2048, "first_call_ms": 9}
        for side, time in times.items()
    }
    rates = {"operations_per_s": 1e11, "bytes_per_s": 1e10}
    timing = {
        "point": {point: 256},
        "reference_median_ms": 1.0,
        "submission_median_ms": 1 / speedup,
        "speedup": interval(speedup),
        "rounds": 3,
        "calls_per_round": 5,
        "costs": costs,
        "roofline": {"operations": 10**6, "bytes": 10**6, "bound": "memory", "floor_ms": 0.1, "share": 0.2, **rates},
    }
    return _report(
        words,
        hardware,
        verdict="passed",
        equivalence={"numeric": "holds", "bitwise": "holds", "structural": "holds"},
        structure={"claim": words, "cases": [{"point": {point: 1}, "seed": 1}], "assumptions": [words]},
        speedup=interval(speedup),
        timings=[timing],
        rival=rival,
    )


def failed(words="words", file="kernel.py", tensor="output"):
    case = {"point": {"n": 5}, "seed": 1}
    errors = {"tensor": tensor, "case": case, "shape": [2, 4], "rows_per_cell": 1, "columns_per_cell": 1}
    finding = {
        "kind": "out_of_bounds",
        "message": words,
        "case": case,
        "patterns": ["only the tail"],
        "error_map": errors | {"cells": [[0, 0.5, 0, 50], [0, 0, 0, 1e6]]},
        "file": file,
        "line": 2,
    }
    places = {"reference": [{"file": "reference.py", "line": 4}], "submission": [{"file": file, "line": 2}]}
    structure = {"divergence": {"message": words, "tensors": [words, words], **places}}
    return _report(words, "cpu-a", verdict="failed", findings=[finding], structure=structure)
