"""Judge every labelled file in tests/corpus under several seeds, and show how close the verdicts were.

python benchmarks/corpus.py --seeds 1 2 3 4 5 [--only softmax]
"""

import argparse
import json
import sys
import time
from collections import Counter
from pathlib import Path

import kernelgate

CORPUS = Path(__file__).parent.parent / "tests" / "corpus"


def is_right(expected: str, verdict: str) -> bool:
    return expected in (verdict, "any") or (expected == "not_passed" and verdict in ("failed", "inconclusive"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--folders", nargs="+", default=["kernels", "numerics"])
    parser.add_argument("--only", default="", help="judge the files whose name contains this")
    parser.add_argument("--verbose", action="store_true", help="print every verdict")
    args = parser.parse_args()

    counts: Counter[tuple[str, str]] = Counter()
    closest = (0.0, "")
    started = time.monotonic()
    for folder in (CORPUS / name for name in args.folders):
        labels = json.loads((folder / "labels.json").read_text())
        for seed in args.seeds:
            for name in sorted(name for name in labels if args.only in name):
                path, expected = folder / name, labels[name]["expect"]
                options = {"seed": seed, "benchmark": False, "require": labels[name].get("require", [])}
                report = kernelgate.verify(path.with_name("reference.py"), path, **options)
                counts[expected, report.verdict] += 1
                if report.verdict == "passed":
                    closest = max(closest, (report.coverage.worst_ratio, f"{name}, seed {seed}"))
                if args.verbose or not is_right(expected, report.verdict):
                    why = report.reason or "".join(f"{f.message} {f.case} {f.patterns}" for f in report.findings)
                    mark = "" if is_right(expected, report.verdict) else "WRONG "
                    print(f"{mark}{report.verdict} {name} seed {seed} {report.duration_s:.1f} s {why}", flush=True)
    for (expected, verdict), count in sorted(counts.items()):
        print(f"labelled {expected}, judged {verdict}: {count}")
    print(f"closest pass: {closest[0]:.2f} of the allowance ({closest[1]}); {time.monotonic() - started:.0f} s")
    return int(not all(is_right(expected, verdict) for expected, verdict in counts))


if __name__ == "__main__":
    sys.exit(main())
