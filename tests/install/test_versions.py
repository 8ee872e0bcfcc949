"""Which torch and Triton the action judges with."""

import subprocess
import sys

import pytest

from tests.support.snippets import ROOT


@pytest.mark.parametrize(
    ("installed", "due"),
    [
        ({}, ["torch", "triton"]),
        ({"torch": ""}, ["torch==9.1", "triton"]),
        ({"torch": "Requires-Dist: triton==9.1"}, ["torch==9.1"]),
        ({"torch": "", "triton": ""}, ["torch==9.1", "triton==9.1"]),
    ],
)
def test_the_repositorys_own_stay_and_the_rest_are_the_tested_ones(tmp_path, installed, due):
    for name, more in installed.items():
        (tmp_path / f"{name}-9.1.dist-info").mkdir()
        (tmp_path / f"{name}-9.1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 9.1\n{more}")
    command = [sys.executable, "-S", ROOT / ".ci/versions.py"]
    printed = subprocess.check_output(command, env={"PYTHONPATH": str(tmp_path)}, text=True)
    pinned = {
        line.partition("==")[0]: line.partition(";")[0] for line in (ROOT / "requirements.txt").read_text().splitlines()
    }
    assert sorted(printed.split()) == [pinned.get(name, name) for name in due]
