"""`kernelgate init`."""

import subprocess

import pytest

from tests.support.servers import KERNELGATE


def run(folder, *arguments):
    return subprocess.run([KERNELGATE, *arguments], cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_what_it_writes_passes_and_fails_once_it_is_spoilt(tmp_path):
    assert run(tmp_path, "init", "--name", "norm").returncode == 0
    assert run(tmp_path, "check").returncode == 0
    kernel = tmp_path / "kernels/norm.py"
    kernel.write_text(kernel.read_text().replace("1e-6", "1e-5"))
    assert run(tmp_path, "check").returncode == 1


@pytest.mark.parametrize(("arguments", "cause"), [([], "these exist: kernelgate.toml"), (["--name", "../x"], "--name")])
def test_it_refuses_before_it_writes_anything(tmp_path, arguments, cause):
    (tmp_path / "kernelgate.toml").write_text("mine")
    refused = run(tmp_path, "init", *arguments)
    assert refused.returncode == 2 and cause in refused.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kernelgate.toml", "mine")]


LIBRARY = """import torch

def scale(x: torch.Tensor, by: float, inplace=False):
    return x * by

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2
"""


@pytest.mark.slow
def test_code_that_exists_needs_only_its_formula(tmp_path):
    (tmp_path / "src/mine").mkdir(parents=True)
    (tmp_path / "src/mine/__init__.py").write_text("from .ops import Scale\n")
    (tmp_path / "src/mine/ops.py").write_text(LIBRARY)
    assert run(tmp_path, "init", "mine.ops:scale").returncode == 0
    assert "there is a check named scale" in run(tmp_path, "init", "mine:Scale").stderr
    assert "does not define absent" in run(tmp_path, "init", "mine.ops:absent").stderr
    assert "added to" in run(tmp_path, "init", "mine:Scale", "--name", "twice").stdout
    assert "uses: OWNER/kernelgate" in (tmp_path / ".github/workflows/kernelgate.yml").read_text()
    assert run(tmp_path, "check").returncode == 2
    for name, formula in (("scale", "x * by"), ("twice", "x + x")):
        path = tmp_path / f"refs/{name}.py"
        path.write_text(
            path.read_text().replace('raise NotImplementedError("write what it computes")', f"return {formula}")
        )
    assert run(tmp_path, "check").stdout.endswith("2 passed\n")
