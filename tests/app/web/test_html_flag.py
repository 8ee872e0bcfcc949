import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.servers import KERNELGATE
from tests.support.snippets import DOUBLE, RIGHT


@pytest.mark.slow
def test_verify_writes_every_report_into_one_page(write, page, tmp_path):
    paths = write("spec.py", DOUBLE), write("right.py", RIGHT), write("raises.py", "def kernel(x):\n    return 1 / 0\n")
    (binary := tmp_path / "binary.py").write_bytes(b"\0")
    command = [KERNELGATE, "verify", *paths, binary, "--no-bench", "--html", tmp_path / "report.html"]
    assert subprocess.run(command, capture_output=True, timeout=240).returncode == 1
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".verdict .word")).to_have_text(["passed", "failed", "failed"])
    expect(page.locator(".kind")).to_have_text(["raised", "bad_file"])
    expect(page.locator("#r2-source .marked")).to_contain_text("return 1 / 0")
