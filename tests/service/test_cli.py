import json
import subprocess
import sys

import pytest

from tests.support.servers import KERNELGATE, free_port
from tests.support.snippets import DOUBLE, RIGHT, WRONG

pytestmark = pytest.mark.xdist_group("service")


def local(*arguments):
    return subprocess.run([KERNELGATE, *map(str, arguments)], capture_output=True, text=True, timeout=240)


def test_verify_prints_one_report_a_line_and_nothing_else(write):
    noisy = write("noisy.py", "print('{}')\n" + RIGHT)
    done = local(
        "verify", write("ref.py", DOUBLE), write("wrong.py", WRONG), noisy, "--json", "--seed", 7, "--no-bench"
    )
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(report["verdict"], report["seed"]) for report in reports] == [("failed", 7), ("passed", 7)]
    assert done.returncode == 1
    assert "noisy.py: checking" in done.stderr


@pytest.mark.parametrize(
    ("reference", "submission", "status", "words"),
    [
        (DOUBLE, RIGHT, 0, "speed-up"),
        ("x = 1", RIGHT, 2, "the reference's fault: it does not define `reference`"),
        pytest.param(DOUBLE, "import no_such_package_anywhere", 3, "INCONCLUSIVE", marks=pytest.mark.slow),
    ],
    ids=["passed", "unusable", "inconclusive"],
)
def test_verify_exits_by_verdict(write, reference, submission, status, words):
    done = local("verify", write("reference.py", reference), write("kernel.py", submission))
    assert (done.returncode, words in done.stdout) == (status, True)


def test_bad_usage_exits_with_two(write):
    reference = write("reference.py", DOUBLE)
    for arguments, words in [
        ([reference, "missing.py"], "cannot read missing.py"),
        ([reference, reference, "--timeout", 0], "timeout"),
    ]:
        done = local("verify", *arguments)
        assert (done.returncode, done.stdout, words in done.stderr) == (2, "", True)


def test_register_submit_and_leaderboard(service, write):
    assert service.cli("register", "cli", write("reference.py", DOUBLE)).stdout == "registered cli@1\n"
    right = service.cli("submit", "cli", write("[bold]right.py", RIGHT))
    assert (right.returncode, right.stdout.splitlines()[0]) == (0, "PASSED  cli@1  [bold]right.py")
    wrong = service.cli("submit", "cli", write("wrong.py", WRONG), "--json")
    assert (wrong.returncode, json.loads(wrong.stdout)["verdict"]) == (1, "failed")
    rows = service.cli("leaderboard", "cli@1").stdout.splitlines()[2:]
    assert [(row.split()[0], row.split()[-3]) for row in rows] == [("1", "[bold]right.py")]


def test_refusals_and_outages_exit_differently(service, write):
    unusable = service.cli("register", "cli-broken", write("reference.py", "x = 1"))
    assert (unusable.returncode, "unusable: it does not define" in unusable.stdout) == (2, True)
    unknown = service.cli("submit", "nothing-like-it", write("right.py", RIGHT))
    assert (unknown.returncode, "no reference is named" in unknown.stderr) == (2, True)
    away = service.cli("leaderboard", "double", "--url", f"http://127.0.0.1:{free_port()}")
    assert (away.returncode, "cannot reach" in away.stderr) == (3, True)


def test_token_create_prints_only_the_token(service):
    token = service.cli("token", "create", "nightly").stdout.strip()
    assert service.http.get("/api/v1/references", headers={"Authorization": f"Bearer {token}"}).status_code == 200


def test_doctor_lists_the_layers():
    done = local("doctor")
    assert done.returncode == 0
    assert "in force  landlock" in done.stdout


def test_only_sandboxes_import_torch():
    code = (
        "import sys, kernelgate, kernelgate_app.cli.main, kernelgate_app.serving, kernelgate_worker.work\n"
        "[getattr(kernelgate, name) for name in kernelgate.__all__]\n"
        "print({'torch', 'triton'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
