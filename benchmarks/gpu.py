"""Judge and time the examples at sizes that fill a GPU. It needs the library's dependencies alone.

PYTHONPATH=. python benchmarks/gpu.py [--only softmax] [--compiled-baseline]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import kernelgate
from kernelgate.text import render

EXAMPLES = Path(__file__).parent.parent / "examples"
# What replaces the sizes of each example's first benchmark.
SIZES = {
    "softmax": {"rows": 16384, "cols": 1024},
    "rms_norm": {"rows": 16384, "cols": 1024},
    "cross_entropy": {"rows": 4096},
    "matmul": {"m": 4096, "n": 4096, "k": 4096},
    "causal_attention": {"heads": 16, "length": 2048},
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--compiled-baseline", action="store_true")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries out this script")
    args = parser.parse_args()

    surprises = 0
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            larger = f"BENCHMARKS = [BENCHMARKS[0] | {SIZES[name]}]\n"
            (reference := Path(folder, f"{name}.py")).write_text(
                (EXAMPLES / name / "reference.py").read_text() + larger
            )
            for path in sorted((EXAMPLES / name).glob("[tw]*.py")):
                report = kernelgate.verify(
                    reference, path, device=args.device, compiled_baseline=args.compiled_baseline
                )
                surprises += report.verdict != ("failed" if path.name.startswith("wrong") else "passed")
                print(f"{render(report)}\n  judged in {report.duration_s:.1f} s\n", flush=True)
    print(f"{surprises} verdicts differ from their file's name")
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
