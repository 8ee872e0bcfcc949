"""What is kept between runs."""

import numpy as np
import pytest

from kernelgate.formats.source import Source
from kernelgate.judge.disk import Disk
from kernelgate.judge.options import Options
from kernelgate.judge.pipeline import Judge
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.shared import shared_judge
from kernelgate.model.settings import JudgeSettings
from tests.support.snippets import DOUBLE, RIGHT, WRONG


@pytest.fixture
def disk(tmp_path):
    return Disk(JudgeSettings(cache_dir=tmp_path / "cache", cache_mb=1))


def test_it_is_private_and_bounded(disk, tmp_path):
    for key in range(8):
        disk.put(key, {"answer": np.full(200_000, key, np.uint8)})
    disk.trim()
    assert (tmp_path / "cache").stat().st_mode & 0o077 == 0
    assert sum(disk.get(key) is not None for key in range(8)) == 5


def test_a_damaged_entry_and_other_settings_are_misses(disk, tmp_path):
    disk.put("key", {"answer": np.ones(9)})
    assert Disk(JudgeSettings(cache_dir=tmp_path / "cache", cache_mb=1, threads=2)).get("key") is None
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert disk.get("key") is None


@pytest.mark.slow
def test_a_new_judge_repeats_no_reference_work(monkeypatch):
    reference = Source.from_bytes("reference.py", f"import torch\n{DOUBLE}# on disk".encode())
    asked, ask = [], ReferenceHandle.ask
    monkeypatch.setattr(ReferenceHandle, "ask", lambda self, request: asked.append(request) or ask(self, request))

    def judged(judge: Judge, code):
        asked.clear()
        with judge.colleague() as new:
            options = Options(seed=1, benchmark=False, cache=True)
            report = new.verify(reference, Source.from_bytes("kernel.py", code.encode()), options)
        return report.verdict, {type(request).__name__ for request in asked}

    with shared_judge(JudgeSettings()) as judge:
        assert "Expect" in judged(judge, RIGHT)[1]
        assert judged(judge, RIGHT + "# again") == ("passed", {"LoadReference", "PlanFreshCases"})
        assert judged(judge, WRONG)[0] == "failed"
