"""Nothing accepted is lost, and each job has exactly one result, through killed and frozen processes.

python -m benchmarks.faults [SUBMISSIONS [ROUNDS]]
"""

import sys
import tempfile
from pathlib import Path

from tests.support.faults import run_through_faults


def main(submissions: int = 500, rounds: int = 2) -> None:
    with tempfile.TemporaryDirectory() as folder:
        counts = run_through_faults(Path(folder), submissions, rounds, lambda line: print(line, flush=True))
    problems = counts.pop("problems")
    for name, count in ({"submissions": submissions} | counts | problems).items():
        print(f"{count:>5}  {name}")
    sys.exit(any(problems.values()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
