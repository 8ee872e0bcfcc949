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
