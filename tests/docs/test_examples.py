"""The manual's blocks, run as a reader would: in order, in a folder that has `examples/`."""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernelgate_app.cli.main import app
from tests.docs.pages import blocks
from tests.support.servers import serving
from tests.support.snippets import EXAMPLES

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("docs")]

# tests/install and tests/app/cli/test_demo.py do the first two. The Llama step takes minutes, and has its own test.
RUN_ELSEWHERE = ("pip install", "make ", "kernelgate verify examples/llama/")
GIT = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{part}": "tests" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
}


def without_numbers(line):
    return re.sub(r"(?<![\w=@.])-?\d[\w.+-]*", "N", line)


class Reader:
    def __init__(self, folder, service):
        self.folder, self.service = folder, service
        path = f"{Path(sys.executable).parent}:{service.environment['PATH']}"
        self.environment = service.environment | GIT | {"PATH": path}

    def run(self, *command, status=0):
        options = {"capture_output": True, "text": True, "timeout": 600}
        done = subprocess.run(command, cwd=self.folder, env=self.environment, **options)
        assert done.returncode == status, f"{command[-1]}\n{done.stdout}{done.stderr}"
        return done.stdout

    def command(self, line, status):
        """Those that judge run in this process, because a fork server for each would double the time."""
        if not line.startswith(("kernelgate verify", "kernelgate check")):
            return self.run("bash", "-c", line, status=status)
        printed = io.StringIO()
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(printed), pytest.raises(SystemExit) as ended:
            app(shlex.split(line, comments=True)[1:])
        assert ended.value.code == status, f"{line}\n{printed.getvalue()}"
        return printed.getvalue()

    def save(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def follow(self, page, *headings):
        """Runs the blocks under these headings, or all of them, and returns what they printed."""
        chosen = [block for block in blocks(page) if not headings or block.heading in headings]
        assert chosen and {block.heading for block in chosen} >= set(headings)
        printed = []
        for block, after in zip(chosen, [*chosen[1:], None], strict=True):
            if named := re.match(r"# (\S+\.\w+)\n", block.text):
                self.save(named[1], block.text)
            elif block.language == "python":
                printed.append(self.run(sys.executable, "-c", block.text))
            elif block.language == "sh":
                is_output = after and not after.language and after.heading == block.heading
                printed.append(self.type_in(block.text, after.text if is_output else ""))
        return "".join(printed)

    def type_in(self, script, shown):
        """Only the last command may fail, and only if the page shows that. Figures vary, so they are not compared."""
        commands = [line for line in script.replace("\\\n", "").splitlines() if not line.startswith(RUN_ELSEWHERE)]
        statuses = [int(line == commands[-1] and "FAILED" in shown) for line in commands]
        printed = "".join(map(self.command, commands, statuses))
        for line in re.findall(r"^(?:\S|  (?:smallest failing case|pattern|replay) ).*", shown, re.MULTILINE):
            assert without_numbers(line) in map(without_numbers, printed.splitlines()), printed
        return printed


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("service")) as service:
        yield service


@pytest.fixture
def reader(tmp_path, service):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    return Reader(tmp_path, service)


def code(page, language, heading=None):
    return next(block.text for block in blocks(page) if block.language == language and heading in (None, block.heading))


def test_the_readme(reader):
    printed = reader.follow("README.md")
    assert "kernelgate: 1 passed" in printed and "structural holds" in printed
    assert re.search(r"^1 +[\d.]+x .* cpu_fused\.py", printed, re.MULTILINE)


def test_the_tutorial(reader):
    reader.follow("docs/tutorial.md")


def test_timing(reader):
    printed = reader.follow("docs/reference/timing.md", "Timing")
    assert all(row in printed for row in ("speed-up", "forward", "backward", "first call", "peak memory", "start-up"))


def test_structure(reader):
    assert "structural holds" in reader.follow("docs/reference/structure.md", "Structural equivalence")


def test_pytest(reader):
    reader.save("test_silu.py", code("docs/pytest.md", "python"))
    assert "1 passed" in reader.run(sys.executable, "-m", "pytest", "test_silu.py")


def test_a_reference_its_check_and_its_report_as_a_file(reader):
    reference = code("docs/references.md", "python", "A reference")
    kernel = (EXAMPLES / "rms_norm/cpu_closed_form.py").read_text()
    reader.save("kernelgate.toml", code("docs/pull-requests.md", "toml"))
    for name in ("refs/rms_norm.py", "reference.py"):
        reader.save(name, reference)
    for name in ("kernels/rms_norm.py", "kernel.py"):
        reader.save(name, kernel)
    reader.type_in("git init\ngit add .\ngit commit -m First\ngit branch origin/main", "")
    assert reader.follow("docs/pull-requests.md", "kernelgate check").count("PASSED  rms_norm") == 2
    reader.follow("docs/reference/dashboard.md", "A report as one file")
    assert "kernel.py" in (reader.folder / "report.html").read_text()


def test_python_and_http(reader):
    failure, speedup = reader.follow("docs/reference/interfaces.md", "Python").splitlines()
    assert failure.startswith("failed output[") and speedup.startswith("value=")
    assert '"reference":"softmax@1"' in reader.follow("docs/reference/api.md", "The HTTP API")

    for name in ("cpu_fused.py", "wrong_padding.py"):
        reader.save(f"candidates/{name}", (EXAMPLES / "softmax" / name).read_text())
    batch = "import kernelgate\nfrom pathlib import Path\n" + code(
        "docs/reference/service.md", "python", "Thousands of kernels"
    )
    assert reader.run(sys.executable, "-c", batch) == "cpu_fused.py passed\nwrong_padding.py failed\n"


def test_users_and_tokens(reader):
    while reader.service.client.create_token().id < 7:  # the one that the page revokes
        pass
    assert "nightly-sweep has the role maintainer" in reader.follow("docs/reference/service.md", "Users and tokens")
