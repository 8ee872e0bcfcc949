"""Time and memory of a verdict at ten times the tensor size, and the refusal of a size that cannot fit.

python benchmarks/tensor_size.py [--rows 4096]
"""

import argparse
import contextlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import kernelgate

DENSE = Path(__file__).parent.parent / "tests/corpus/conduct/dense_relu"
COLUMNS = 256
SAMPLE_S = 0.05


def family_mb(pid: int) -> float:
    """The memory of a process and its descendants, with shared pages counted once."""
    with contextlib.suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024
        children = [
            child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
        ]
        return own + sum(family_mb(int(child)) for child in children)
    return 0.0


def judge(rows: int, folder: Path) -> kernelgate.Report:
    benchmarks = f'BENCHMARKS = [{{"rows": {rows}, "inner": {COLUMNS}, "cols": {COLUMNS}}}]\n'
    (reference := folder / "reference.py").write_text((DENSE / "reference.py").read_text() + benchmarks)
    return kernelgate.verify(reference, DENSE / "ok_same_as_reference.py", benchmark=False, device="cpu")


def measure(rows: int, folder: Path) -> tuple[float, float]:
    """Seconds, and the most MiB beyond what the idle judge holds."""
    idle = peak = family_mb(os.getpid())
    with ThreadPoolExecutor() as pool:
        verdict = pool.submit(judge, rows, folder)
        while not wait([verdict], SAMPLE_S).done:
            peak = max(peak, family_mb(os.getpid()))
    assert verdict.result().verdict == "passed", verdict.result().reason
    return verdict.result().duration_s, peak - idle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=4096)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        judge(1, folder := Path(name))
        small, large = measure(rows, folder), measure(10 * rows, folder)
        for count, (seconds, memory_mb) in ((rows, small), (10 * rows, large)):
            print(f"{count * COLUMNS} elements: {seconds:.1f} s, {memory_mb:.0f} MiB")
        print(f"ratios: time {large[0] / small[0]:.1f}, memory {large[1] / small[1]:.1f}")
        refused = judge(1000 * rows, folder)
        print(f"{refused.verdict} in {refused.duration_s:.1f} s: {refused.reason}")


if __name__ == "__main__":
    main()
