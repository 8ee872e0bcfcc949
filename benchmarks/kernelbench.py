"""Judge each KernelBench problem at reduced sizes against its own Model, and against a kernel that returns zeros.

python benchmarks/kernelbench.py CHECKOUT/KernelBench/level1 CHECKOUT/KernelBench/level2
"""

import argparse
import re
import tempfile
from collections import Counter
from pathlib import Path

import kernelgate

# It holds no parameters, which is how a kernel that computes nothing would be written.
ZEROS = """
class ModelNew(torch.nn.Module):
    def __init__(self, *arguments):
        super().__init__()
        self.arguments = arguments

    def forward(self, *inputs):
        return torch.zeros_like(Model(*self.arguments).to(inputs[0].device)(*inputs))
"""


def judge(problem: Path, code: str) -> kernelgate.Report:
    with tempfile.TemporaryDirectory() as folder:
        (submission := Path(folder, "kernel.py")).write_text(code)
        return kernelgate.verify(problem, submission, reduce_sizes=True, benchmark=False)


def remarks(report: kernelgate.Report) -> str:
    said = [report.reason, *(finding.message for finding in report.findings), *report.warnings]
    return "; ".join(text for text in said if text and not text.startswith("sizes were"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="+", type=Path, help="files, or folders of them")
    given = parser.parse_args().problems
    counts: Counter[str] = Counter()
    for problem in (file for path in given for file in (sorted(path.glob("*.py")) if path.is_dir() else [path])):
        own = judge(problem, re.sub(r"\bModel\b", "ModelNew", problem.read_text()))
        zeros = judge(problem, ZEROS)
        counts.update([f"its own Model: {own.verdict}", f"zeros: {zeros.verdict}"])
        counts["its own Model, also right with a long size"] += any(n.startswith("also right") for n in own.notes)
        if zeros.peer and zeros.peer.passed:
            counts[f"zeros, where KernelBench's rule passes them: {zeros.verdict}"] += 1
        seconds = own.duration_s + zeros.duration_s
        print(
            f"{problem.parent.name}/{problem.stem}: {own.verdict}, zeros {zeros.verdict}, {seconds:.0f} s", flush=True
        )
        if said := remarks(own):
            print(f"    own: {said}")
        if gaps := [gap for gap in own.coverage.not_checked if re.match(r"\w+=.*: ", gap)]:
            print(f"    long sizes left out: {'; '.join(gaps)}")
        if zeros.verdict != "failed":
            print(f"    zeros: {remarks(zeros)}")
    print(*(f"{count:4} {what}" for what, count in sorted(counts.items())), sep="\n")


if __name__ == "__main__":
    main()
