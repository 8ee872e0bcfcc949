"""Unedited KernelBench problems at their own sizes, through a server and its worker: a right kernel, and a fault.

python benchmarks/kernelbench_full.py CHECKOUT/KernelBench [--only 40]

Each right kernel rounds differently from its problem, so that the rule has work to do.
"""

import argparse
import tempfile
from pathlib import Path

from verdict_speed import service

from kernelgate.render.text import render

# For each problem: the body of `forward`, and what is replaced in it to plant the fault.
KERNELS = {
    "level1/1_*": (
        "A, B = inputs; half = len(B) // 2; return torch.addmm(A[:, :half] @ B[:half], A[:, half:], B[half:])",
        ("A[:, half:], B[half:]", "A[:, half:-8], B[half:-8]"),  # the last terms of each sum are left out
    ),
    "level1/40_*": (
        "(x,) = inputs; var, mean = torch.var_mean(x, (1, 2, 3), correction=0, keepdim=True); "
        "return (x - mean).mul_((var + 1e-5).rsqrt()).mul_(self.ln.weight).add_(self.ln.bias)",
        (".add_(self.ln.bias)", ""),  # the bias starts as zeros, so KernelBench's own rule passes this
    ),
    "level2/12_*": (
        "(x,) = inputs; y = torch.addmm(self.gemm.bias, x[:, :100], self.gemm.weight[:, :100].T); "
        "y = y.addmm_(x[:, 100:], self.gemm.weight[:, 100:].T).mul_(2); y[-1, -1] *= 1; return y.maximum(0.1 * y)",
        ("*= 1;", "*= 1.05;"),  # one element of 8 million
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", default="")
    args = parser.parse_args()
    with service() as (client, _), tempfile.TemporaryDirectory() as folder:
        for number, (pattern, (body, fault)) in enumerate(KERNELS.items()):
            if args.only not in pattern:
                continue
            client.register(name := f"problem-{number}", next(args.checkout.glob(pattern)))
            client.wait_for_screening(name)
            for file, code in (("right.py", body), ("faulty.py", body.replace(*fault))):
                path = Path(folder, file)
                path.write_text(
                    f"import torch\nclass ModelNew(Model):\n    def forward(self, *inputs):\n        {code}\n"
                )
                report = client.wait(client.submit(name, path).id).report
                print(f"{pattern}\n{render(report)}\n  judged in {report.duration_s:.0f} s\n", flush=True)


if __name__ == "__main__":
    main()
