"""What a verdict on N ranks costs, against the same step on one.

python benchmarks/ranks.py
"""

import tempfile
from pathlib import Path

import kernelgate

STEP = Path(__file__).parent.parent / "tests/corpus/ranks/mlp_step/ok_tensor_parallel.py"


def verdict_s(folder: Path, ranks: int) -> float:
    """The reference's work is cached, and so not counted, which is the harder comparison."""
    (path := folder / "step.py").write_text(STEP.read_text().replace("RANKS = [2, 4]", f"RANKS = [{ranks}]"))
    reports = [kernelgate.verify(STEP.with_name("reference.py"), path, seed=1) for _ in range(2)]
    assert all(report.verdict == "passed" for report in reports)
    return reports[-1].duration_s


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        alone = verdict_s(Path(folder), 1)
        for ranks in (2, 4):
            taken = verdict_s(Path(folder), ranks)
            print(f"{ranks} ranks: {taken:.1f} s, {taken / alone:.1f} times one's {alone:.1f} s (goal {1.5 * ranks:g})")


if __name__ == "__main__":
    main()
