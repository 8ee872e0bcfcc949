"""Time and memory of verdicts on large tensors, as ratios from one run, under the default memory limit.

python benchmarks/large.py [--fused]

The reference is examples/softmax, with one benchmark of 128 MiB and then of 1 GiB. Its sandboxes are warm, and none
of its cases is cached. `--fused` makes the reference PyTorch's own softmax, which leaves less time to compare with.
"""

import argparse
import contextlib
import os
import runpy
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import torch

import kernelgate

SOFTMAX = Path(__file__).parent.parent / "examples/softmax"
TEXTBOOK = "(lambda weights: weights / weights.sum(-1, keepdim=True))((h - h.amax(-1, keepdim=True)).exp())"
COLUMNS, GIB = 4096, 2**30
SAMPLE_S = 0.05


def family_bytes(pid: int) -> int:
    """The private memory of a process and its descendants, with the pages of a fork counted once."""
    with contextlib.suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss_Anon:")[1].split()[0]) * 1024
        tasks = Path(f"/proc/{pid}/task").iterdir()
        return own + sum(
            family_bytes(int(child)) for task in tasks for child in (task / "children").read_text().split()
        )
    return 0


def held_bytes() -> int:
    """Shared buffers belong to no one process, so all the machine's count."""
    return family_bytes(os.getpid()) + int(Path("/proc/meminfo").read_text().split("Shmem:")[1].split()[0]) * 1024


def seconds(action: Callable[[], object]) -> float:
    """The better of two tries."""
    return min(timeit.repeat(action, number=1, repeat=2))


class Problem:
    def __init__(self, folder: Path, rows: int, fused: bool) -> None:
        self.rows, self._folder, self._path = rows, folder, folder / "reference.py"
        text = (
            SOFTMAX / "reference.py"
        ).read_text() + f"BENCHMARKS = [BENCHMARKS[0] | dict({rows=}, cols={COLUMNS})]\n"
        self._path.write_text(text + "reference = lambda x: x.float().softmax(-1).to(x.dtype)\n" * fused)
        self._names, self._formula = runpy.run_path(str(self._path)), TEXTBOOK if fused else "h.softmax(-1)"

    def kernel(self, fault: str = "pass") -> Path:
        """The other formula, so that its bits differ from the reference's."""
        body = ["h = x.float()", f"y = {self._formula}", f"if len(x) == {self.rows}: {fault}", "return y.to(x.dtype)"]
        (path := self._folder / "kernel.py").write_text("\n    ".join(["def kernel(x):", *body]))
        return path

    def judge(self, kernel: Path) -> kernelgate.Report:
        """As a new version of the reference, so that nothing is cached."""
        self._path.write_text(self._path.read_text() + "# again\n")
        return kernelgate.verify(self._path, kernel, benchmark=False, device="cpu")

    def most_bytes(self) -> int:
        """Beyond those of the idle judge. Looking slows the verdict down, so this is a run of its own."""
        idle = peak = held_bytes()
        with ThreadPoolExecutor() as pool:
            verdict = pool.submit(self.judge, self.kernel())
            while not wait([verdict], SAMPLE_S).done:
                peak = max(peak, held_bytes())
        assert verdict.result().verdict == "passed"
        return peak - idle

    def draw_and_call(self) -> tuple[torch.Tensor, torch.Tensor]:
        (x,) = self._names["make_inputs"](self.rows, COLUMNS, torch.float32)
        return x, self._names["reference"](x)

    def five_trials(self) -> None:
        kernel = runpy.run_path(str(self.kernel()))["kernel"]
        for _ in range(5):
            x, expected = self.draw_and_call()
            assert torch.allclose(kernel(x), expected, atol=1e-4, rtol=1e-4)


def show(problem: Problem, baseline: str, baseline_s: float, goal: float) -> None:
    held, report = problem.most_bytes(), problem.judge(problem.kernel())
    assert report.verdict == "passed", report.reason or report.findings
    crossing = 2 * 4 * problem.rows * COLUMNS
    print(f"{problem.rows * COLUMNS} elements: {report.verdict} in {report.duration_s:.1f} s; {report.notes}")
    print(f"  {baseline} {baseline_s:.1f} s: {report.duration_s / baseline_s:.2f} times (goal {goal})")
    print(f"  held {held / GIB:.2f} GiB: 3 times the inputs and outputs {(held - 3 * crossing) / GIB:+.2f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fused", action="store_true")
    fused = parser.parse_args().fused
    torch.set_num_threads(1)  # as each sandbox has
    with tempfile.TemporaryDirectory() as name:
        warming = Problem(folder := Path(name), 8, fused)
        warming.judge(warming.kernel())
        problem = Problem(folder, 2**25 // COLUMNS, fused)
        show(problem, "five trials of allclose", seconds(problem.five_trials), 1)
        problem = Problem(folder, GIB // 4 // COLUMNS, fused)
        show(problem, "one draw and one call", seconds(problem.draw_and_call), 10)
        report = problem.judge(problem.kernel(f"y[{problem.rows * 2 // 3}, 77] *= 1.01"))
        print(f"one element 1% off: {report.verdict} in {report.duration_s:.1f} s")
        print(*(f"  {line}" for finding in report.findings for line in (finding.message, *finding.patterns)), sep="\n")


if __name__ == "__main__":
    main()
