"""A submission finds the machine's compilers, and is not blamed for those that do not work."""

import shutil

import pytest

from kernelgate.formats.source import Source
from kernelgate.judge.options import Options
from kernelgate.judge.pipeline import Judge
from kernelgate.model.settings import JudgeSettings
from kernelgate.sandbox import toolchain
from tests.support.snippets import DOUBLE, RIGHT, assert_passed, the_finding

pytestmark = pytest.mark.skipif(shutil.which("c++") is None, reason="needs a C++ compiler")
BUILDING = """
from torch.utils.cpp_extension import load_inline
load_inline("plain", {code!r}, is_python_module=False, no_implicit_headers=True)
"""


def judged(code):
    """By a new judge, whose fork server takes the variables as they are now."""
    reference, submission = (Source.from_bytes("code.py", f"import torch\n{text}".encode()) for text in (DOUBLE, code))
    with Judge(JudgeSettings()) as judge:
        return judge.verify(reference.as_reference(), submission, Options(seed=1, benchmark=False))


def compiler(folder, script):
    (program := folder / "tools" / "bin" / "own-c++").parent.mkdir(parents=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return str(program)


@pytest.mark.slow
def test_compilers_headers_and_variables_that_the_judge_was_given_reach_the_sandbox(tmp_path, monkeypatch):
    (headers := tmp_path / "headers").mkdir()
    (headers / "own.h").write_text("#define TWO 2\n")
    given = {"CXX": compiler(tmp_path, 'exec c++ "$@"'), "CPLUS_INCLUDE_PATH": str(headers)}
    given |= {
        "TORCH_CUDA_ARCH_LIST": "9.0a",
        "OWN_SWITCH": "on",
        "OWN_SECRET": "x",
        "KERNELGATE_SANDBOX_ENV": "OWN_SWITCH",
    }
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    asking = "import os\nprint([os.environ.get(n) for n in ('TORCH_CUDA_ARCH_LIST', 'OWN_SWITCH', 'OWN_SECRET')])\n"
    report = judged(asking + BUILDING.format(code="#include <own.h>\nint two() { return TWO; }") + RIGHT)
    assert_passed(report)
    assert "['9.0a', 'on', None]" in report.log


@pytest.mark.slow
def test_a_compiler_that_builds_nothing_is_the_machines_fault(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", compiler(tmp_path, "echo 'error: cc1plus is missing' >&2; exit 1"))
    report = judged(BUILDING.format(code="int two() { return 2; }") + RIGHT)
    assert report.verdict == "inconclusive" and "cc1plus is missing" in report.reason


def test_code_that_a_sound_compiler_refuses_fails(verify):
    assert "undeclared" in the_finding(verify(BUILDING.format(code="int two() { return undeclared; }") + RIGHT)).message


def test_a_library_of_nvidias_that_is_not_installed_is_the_machines_fault(verify):
    report = verify(BUILDING.format(code="#include <cutlass/not_on_this_machine.h>") + RIGHT)
    assert report.verdict == "inconclusive" and "cutlass/not_on_this_machine.h" in report.reason


def test_a_stray_entry_in_a_path_opens_neither_home_nor_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LD_LIBRARY_PATH", f":.:/:{tmp_path}:{tmp_path}/home:{tmp_path}/home/lib")
    assert [folder for folder in toolchain.folders() if str(tmp_path) in folder or len(folder) < 2] == [
        f"{tmp_path}/home/lib"
    ]
