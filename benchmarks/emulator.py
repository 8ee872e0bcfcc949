"""The emulator's speed: against Triton's interpreter, against importing torch, and against nvcc's own build.

python benchmarks/emulator.py
"""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOFTMAX, ROW_SUM = ROOT / "examples/softmax/triton_rows.py", ROOT / "tests/corpus/cuda/row_sum"
VERIFY = [sys.executable, "-c", "from kernelgate_app.cli.main import main; main()", "verify", "--seed", "1"]
REFERENCE = """
import torch

def reference(x):
    return torch.softmax(x, dim=-1)

def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)

DOMAIN = {"rows": range(1, 9), "cols": range(1, 700)}
BENCHMARKS = [{"rows": 4096, "cols": 4096}]
"""
ONE_CALL = """
import importlib, pathlib, runpy, sys, time, torch
from kernelgate import backends, devices
from kernelgate.devices import stand_in

path, is_compiled = pathlib.Path(sys.argv[1]), sys.argv[2] == "compiled"
torch.set_num_threads(1)
for backend in backends.every():
    backend.warm_up(on_cpu=True, interpret=not is_compiled)
stand_in.install("sm_90")
if is_compiled:
    importlib.import_module("kernelgate.backends.triton.compiler").Compiler(path.parent, lambda: None)
kernel, x, times = runpy.run_path(str(path))["kernel"], torch.randn(4096, 4096, device="cuda"), []
for _ in range(3):
    started = time.perf_counter()
    y = kernel(x)
    times.append(time.perf_counter() - started)
torch.testing.assert_close(y, x.softmax(-1))
print(min(times))
"""


def seconds(command: list[object], **variables: str) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), env=os.environ | variables, check=True, capture_output=True)
    return time.perf_counter() - started


def own_build_s(folder: Path) -> float:
    """The two compilations that `load_inline` makes, side by side as it makes them. Linking needs a CUDA torch."""
    from torch.utils import cpp_extension

    from kernelgate.backends.builds import torch_standard
    from kernelgate.sandbox import toolchain

    source = re.search(r'r"""(.*?)"""', (ROW_SUM / "ok_tree.py").read_text(), re.DOTALL)[1]
    (folder / "cuda.cu").write_text(f"#include <torch/types.h>\n{source}")
    binding = 'PYBIND11_MODULE(own, m) { m.def("run", torch::wrap_pybind_function(run)); }'
    (folder / "main.cpp").write_text(f"#include <torch/extension.h>\ntorch::Tensor run(torch::Tensor);\n{binding}")
    flags = [
        torch_standard(),
        "-c",
        *(f"-I{path}" for path in [*cpp_extension.include_paths(), sysconfig.get_path("include")]),
    ]
    nvcc = [toolchain.nvcc(), *cpp_extension.COMMON_NVCC_FLAGS, "-arch=sm_90", "cuda.cu"]
    started = time.perf_counter()
    builds = [subprocess.Popen([*command, *flags], cwd=folder) for command in (nvcc, ["c++", "-fPIC", "main.cpp"])]
    assert not any([build.wait() for build in builds])  # noqa: C419 (both are waited for)
    return time.perf_counter() - started


def main() -> None:
    interpreted, compiled = (
        float(subprocess.check_output([sys.executable, "-c", ONE_CALL, SOFTMAX, how], text=True))
        for how in ("interpreted", "compiled")
    )
    times = f"{interpreted:.2f} s interpreted, {compiled:.2f} s emulated"
    print(f"softmax, 4096 x 4096: {times}: {interpreted / compiled:.1f}x (goal 10)")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cache = {"KERNELGATE_CACHE_DIR": f"{folder}/cache"}
        (folder / "reference.py").write_text(REFERENCE)
        import_s = min(seconds([sys.executable, "-c", "import torch"]) for _ in range(3))
        for state in ("an empty cache", "the emulator built"):
            taken = seconds([*VERIFY, folder / "reference.py", SOFTMAX], **cache)
            print(f"its verdict, with {state}: {taken:.1f} s, or {taken / import_s:.1f} imports of torch (goal 10)")
        own = own_build_s(folder)
        (folder / "other.py").write_text((ROW_SUM / "ok_tree.py").read_text().replace("part", "partial"))
        for state, path in {
            "the first": ROW_SUM / "ok_tree.py",
            "another": folder / "other.py",
            "the same": folder / "other.py",
        }.items():
            taken = seconds([*VERIFY, ROW_SUM / "reference.py", path], **cache)
            print(f"{state} CUDA submission: {taken:.1f} s, or {taken / own:.2f} of nvcc's {own:.1f} s (goal 1.5)")


if __name__ == "__main__":
    main()
