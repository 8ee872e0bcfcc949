import json
import subprocess
import sys

import pytest

from tests.library.formats.peers import test_definitions as definitions
from tests.library.formats.peers import test_kernelbench as kernelbench
from tests.support.servers import KERNELGATE, free_port
from tests.support.snippets import DOUBLE, RIGHT, WRONG

pytestmark = pytest.mark.xdist_group("service")


def local(*arguments):
    return subprocess.run([KERNELGATE, *map(str, arguments)], capture_output=True, text=True, timeout=240)


@pytest.mark.slow
def test_verify_prints_one_report_a_line_and_nothing_else(write):
    noisy = write("noisy.py", "print('{}')\n" + RIGHT)
    done = local(
        "verify", write("ref.py", DOUBLE), write("wrong.py", WRONG), noisy, "--json", "--seed", 7, "--no-bench"
    )
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(report["verdict"], report["seed"]) for report in reports] == [("failed", 7), ("passed", 7)]
    assert done.returncode == 1
    assert "noisy.py: checking" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference", "submission", "status", "words"),
    [
        (DOUBLE, RIGHT, 0, "speed-up"),
        ("x = 1", RIGHT, 2, "the reference's fault: it does not define `reference`"),
        (DOUBLE, "import no_such_package_anywhere", 3, "INCONCLUSIVE"),
    ],
    ids=["passed", "unusable", "inconclusive"],
)
def test_verify_exits_by_verdict(write, reference, submission, status, words):
    done = local("verify", write("reference.py", reference), write("kernel.py", submission))
    assert (done.returncode, words in done.stdout) == (status, True)


@pytest.mark.slow
def test_bad_usage_exits_with_two(write):
    reference = write("reference.py", DOUBLE)
    for arguments, words in [
        ([reference, "missing.py"], "cannot read missing.py"),
        ([reference, reference, "--timeout", 0], "timeout"),
    ]:
        done = local("verify", *arguments)
        assert (done.returncode, done.stdout, words in done.stderr) == (2, "", True)


@pytest.mark.slow
def test_register_submit_and_leaderboard(service, write):
    assert service.cli("register", "cli", write("reference.py", DOUBLE)).stdout == "registered cli@1\n"
    right = service.cli("submit", "cli", write("[bold]right.py", RIGHT))
    assert (right.returncode, right.stdout.splitlines()[0]) == (0, "PASSED  cli@1  [bold]right.py")
    wrong = service.cli("submit", "cli", write("wrong.py", WRONG), "--json")
    assert (wrong.returncode, json.loads(wrong.stdout)["verdict"]) == (1, "failed")
    rows = service.cli("leaderboard", "cli@1").stdout.splitlines()[2:]
    assert [(row.split()[0], row.split()[-3]) for row in rows] == [("1", "[bold]right.py")]


@pytest.mark.slow
def test_a_submission_is_replayed_by_its_id(service, write, tmp_path):
    computed = service.client.register("replayed", write("reference.py", DOUBLE + "DOMAIN['n'] = range(2, 50, 2)"))
    assert service.client.wait_for_screening(computed.name).screening.domain == {"n": "2 to 48, in steps of 2"}
    write("package/kernel.py", RIGHT)
    write("package/other.py", WRONG)
    first = service.client.wait(service.client.submit("replayed", tmp_path / "package", entry="other:kernel").id)
    again = service.cli("replay", first.id, "--json")
    assert (
        again.returncode == 1 and json.loads(again.stdout)["findings"][0]["message"] == first.report.findings[0].message
    )


def test_refusals_and_outages_exit_differently(service, write):
    unusable = service.cli("register", "cli-broken", write("reference.py", "x = 1"))
    assert (unusable.returncode, "unusable: it does not define" in unusable.stdout) == (2, True)
    unknown = service.cli("submit", "nothing-like-it", write("right.py", RIGHT))
    assert (unknown.returncode, "no reference is named" in unknown.stderr) == (2, True)
    away = service.cli("leaderboard", "double", "--url", f"http://127.0.0.1:{free_port()}")
    assert (away.returncode, "cannot reach" in away.stderr) == (3, True)


def test_tokens_are_created_listed_and_revoked(service):
    headers = {"Authorization": f"Bearer {service.cli('token', 'create', 'nightly', '--label', 'ci').stdout.strip()}"}
    assert service.http.get("/api/v1/references", headers=headers).status_code == 200
    id, *shown, _, label = service.cli("token", "list", "nightly").stdout.splitlines()[1].split()
    assert (shown, label) == (["nightly", "submitter"], "ci")
    assert service.cli("token", "revoke", id).returncode == 0
    assert service.http.get("/api/v1/references", headers=headers).status_code == 401


@pytest.mark.slow
def test_the_commands_of_hosts_and_operators(service, write):
    service.client.register("hosted", write("reference.py", DOUBLE))
    first = service.judge("hosted", right := write("right.py", RIGHT), benchmark=False)
    duel = json.loads(service.cli("submit", "hosted", right, "--against", first.id, "--json").stdout)
    assert (duel["rival"]["name"], duel["rival"]["speedup"]["value"] > 0) == ("right.py", True)
    stranded = service.cli("submit", "hosted", right, "--hardware", "h100", "--no-wait")
    assert f"no worker on h100 is alive, so it waits for one; workers are alive on {first.hardware}" in stranded.stderr
    assert "for h100: 1 queued" in service.cli("workers").stdout
    cancelled = service.cli("cancel", first.id, stranded.stdout.strip())
    assert (cancelled.returncode, cancelled.stdout) == (2, f"cancelled {stranded.stdout}")
    assert f"{first.id} was not cancelled" in cancelled.stderr
    assert service.cli("disqualify", first.id, "--reason", "late").returncode == 0
    rows = service.cli("submissions", "--reference", "hosted").stdout.splitlines()[1:]
    assert [row.split()[6] for row in rows] == ["cancelled", "disqualified", "disqualified"]  # the same bytes
    assert service.cli("submissions", "--reference", "hosted", "--export", "csv").stdout.endswith('"late"\n')
    assert service.cli("reinstate", first.id).returncode == 0
    service.client.register("hosted", write("reference.py", DOUBLE.replace("* 2", "* 3")))
    assert service.cli("rejudge", "hosted").stdout == "queued 2 against hosted@2\n"
    copies = service.client.wait_many((one.id for one in service.client.submissions(reference="hosted@2")), timeout=120)
    assert [copy.verdict for copy in copies] == ["failed", "failed"]
    service.client.create_token("second")
    assert service.cli("user", "role", "second", "maintainer").returncode == 0
    assert ["second", "maintainer"] in [line.split() for line in service.cli("user", "list").stdout.splitlines()]


@pytest.mark.slow
def test_cancelling_a_running_job_frees_its_worker(service, write):
    slow = service.client.submit(
        "double", write("slow.py", "import time\ndef kernel(x):\n    time.sleep(0.3)\n    return x * 2")
    )
    service.wait_until_checking(slow.id)
    service.client.cancel(slow.id)
    assert service.judge("double", write("right.py", RIGHT), benchmark=False).verdict == "passed"
    assert service.client.submission(slow.id).report is None


@pytest.mark.slow
def test_doctor_lists_the_layers():
    done = local("doctor")
    assert done.returncode == 0
    assert "in force  landlock" in done.stdout


@pytest.mark.slow
def test_only_sandboxes_import_torch():
    code = (
        "import sys, kernelgate, kernelgate_app.cli.main, kernelgate_app.serving, kernelgate_worker.work\n"
        "[getattr(kernelgate, name) for name in kernelgate.__all__ if name != 'stand_in_gpu']\n"
        "print({'torch', 'triton'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_a_peers_problem_is_registered_at_other_sizes_and_a_directive_names_it(service, write, tmp_path):
    problem = write("19_relu.py", kernelbench.RELU)
    registered = service.cli("register", "cli-relu", problem, "--set", "cols=5").stdout
    assert "sizes were set: cols from 24 to 5" in registered
    opening = "#!POPCORN leaderboard cli-relu\n#!POPCORN gpu H100\n"
    (kernel := tmp_path / "kernel.py").write_text(opening + kernelbench.kernel("x.clamp_min(0)"))
    done = service.cli("submit", kernel, "--json", "--no-bench")
    report = json.loads(done.stdout)
    assert (report["verdict"], report["coverage"]["largest_point"]) == ("passed", {"rows": 8, "cols": 5})
    assert report["replay"].endswith("--set cols=5") and "no live worker has H100" in done.stderr
    assert "#!POPCORN leaderboard" in service.cli("submit", problem).stderr
    assert "or one file with" in service.cli("submit", kernel, kernel).stderr


@pytest.mark.slow
def test_a_definition_and_its_solution_travel_to_a_worker(service, tmp_path):
    (tmp_path / "pairs.json").write_text(json.dumps(definitions.DEFINITION))
    (tmp_path / "pairs.jsonl").write_text(definitions.lines(definitions.WORKLOADS))
    solution = {"spec": {"entry_point": "k.py::run"}, "sources": [{"path": "k.py", "content": definitions.FILLS}]}
    (tmp_path / "mine.json").write_text(json.dumps(solution))
    assert service.cli("register", "cli-pairs", tmp_path / "pairs.json").returncode == 0
    assert service.cli("submit", "cli-pairs", tmp_path / "mine.json", "--no-bench").returncode == 0
    form = {
        "data": {"reference": "cli-pairs", "benchmark": "false"},
        "files": {"file": ("mine.json", json.dumps(solution))},
    }
    queued = service.http.post("/api/v1/submissions", **form).json()
    assert service.client.wait(queued["id"]).report.verdict == "passed"


def test_a_missing_file_stops_submit_before_anything_is_queued(service, write):
    done = service.cli("submit", "double", write("right.py", RIGHT), "missing.py", "--no-wait")
    assert (done.returncode, done.stdout, "cannot read missing.py" in done.stderr) == (2, "", True)
