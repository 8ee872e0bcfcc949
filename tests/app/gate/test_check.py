"""`kernelgate check` with the real judge, on this machine and in CI jobs."""

import json
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.app.gate import gitlab
from tests.app.gate.github import READING_TOKEN
from tests.app.gate.repositories import ALSO_RIGHT, CHECK, REFERENCE, git
from tests.app.gate.runners import github_job
from tests.support.snippets import WRONG, triton_double

KERNEL, TOML = "kernels/double.py", "kernelgate.toml"
SLOW = "import time\ndef kernel(x):\n    time.sleep(0.002)\n    return x * 2\n"


@pytest.mark.slow
def test_every_check_runs_and_the_replay_repeats_a_failure(check, repo, tmp_path):
    repo.write({TOML: CHECK + CHECK.replace('"double"', '"wrong"').replace(KERNEL, "wrong.py"), "wrong.py": WRONG})
    done = check("--no-bench", "--junit", tmp_path / "new/junit.xml", "--markdown", tmp_path / "summary.md")
    assert done.returncode == 1 and done.stdout.endswith("kernelgate: 1 failed, 1 passed\n")
    cases = ElementTree.parse(tmp_path / "new/junit.xml").findall("*/testcase")
    assert [(case.get("name"), case[0].tag) for case in cases] == [("double", "system-out"), ("wrong", "failure")]
    assert "| `wrong` | ❌ failed | numeric differs |" in (tmp_path / "summary.md").read_text()

    replay = re.search(r"replay +kernelgate check (.*)", done.stdout)[1]
    (line,) = check(*shlex.split(replay), "--json").stdout.splitlines()
    assert json.loads(line)["findings"][0]["message"] in done.stdout


@pytest.mark.parametrize(
    ("files", "arguments", "status", "words"),
    [
        ({TOML: None}, [], 2, "there is no kernelgate.toml"),
        ({TOML: CHECK + "hardwear = 'x'"}, [], 2, "unknown key 'hardwear'"),
        ({"refs/double.py": None}, [], 2, "refs/double.py does not exist"),
        ({TOML: CHECK.replace("refs/double.py", "double@3")}, [], 2, "--references"),
        ({KERNEL: None}, [], 2, "kernels/double.py does not exist"),
        ({KERNEL: None}, ["--base", "main"], 1, "kernels/double.py does not exist"),
        ({KERNEL: "import not_installed"}, [], 3, "INCONCLUSIVE"),
        ({}, ["triple"], 2, "no check is named triple"),
        ({}, ["--base", "absent"], 2, "absent is not a commit"),
        ({}, ["--base", "main"], 0, "no check is affected"),
        ({}, ["--base", "HEAD"], 0, "nothing differs from HEAD"),
        ({"named/a.py": REFERENCE}, ["--base", "main", "--references", "named"], 0, "named holds references, and is"),
        ({}, ["--ci"], 2, "GitHub Actions and GitLab CI"),
        ({}, ["--junit", "README.md/x"], 2, "cannot write"),
    ],
)
def test_exit_statuses(check, repo, files, arguments, status, words):
    repo.write(files)
    done = check(*arguments)
    assert done.returncode == status and words in done.stdout + done.stderr


def test_below_the_file_it_says_where_to_run(check, repo):
    done = check(folder=repo.folder / "kernels")
    assert done.returncode == 2 and f"run this in {repo.folder}," in done.stderr


@pytest.mark.slow
def test_a_looser_reference_does_not_let_its_own_change_pass(check, repo):
    repo.write({KERNEL: WRONG, "refs/double.py": REFERENCE.replace("x * 2", "x * 3")})
    done = check("--base", "main", "--no-bench")
    assert done.returncode == 1 and "FAILED  double:" in done.stdout and "PASSED  double (as proposed)" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "status", "words"),
    [
        (SLOW, 1, "slower, and max_slowdown_percent = 100 needs 0.50x"),
        (
            "import torch, triton, triton.language as tl\n"
            + triton_double(["tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, mask=live), mask=live)"]),
            3,
            "never timed",
        ),
    ],
    ids=["slower", "interpreted"],
)
def test_a_right_kernel_must_also_show_that_it_is_not_slower(check, repo, kernel, status, words):
    repo.commit_on_main({TOML: CHECK + "max_slowdown_percent = 100"})
    repo.write({KERNEL: kernel})
    done = check("--base", "main", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == status and report["verdict"] != "passed" and words in report["remark"]


@pytest.mark.slow
def test_help_imports_little():
    code = "import sys, kernelgate_app.cli.check; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "kernelgate.judge.pipeline", "kernelgate_app.gate"} & set(modules)


def test_in_actions_a_report_cannot_command_the_runner(check, repo, github, tmp_path):
    repo.commit({KERNEL: "def kernel(x):\n    raise ValueError('100%\\n::add-mask::FAILED')\n"})
    github.open()
    folder, variables = github_job(github, tmp_path)
    lines = check("--ci", folder=folder, variables=variables).stdout.splitlines()
    word = lines[0].removeprefix("::stop-commands::")
    (obeyed,) = lines[lines.index(f"::{word}::") + 1 :]
    assert obeyed.startswith(f"::error file={KERNEL},line=2,title=double%3A raised::")
    assert "100%25%0A::add-mask::FAILED" in obeyed


@pytest.mark.slow
def test_in_actions_one_comment_is_kept_for_each_label_and_only_by_the_newest_commit(check, repo, github, tmp_path):
    repo.commit({KERNEL: None})
    github.open()
    folder, variables = github_job(github, tmp_path)
    github.fail("POST .*/comments", when="after")
    for label in ([], [], ["--label", "gpu"]):
        assert check("--ci", *label, folder=folder, variables=variables).returncode == 1
    assert ["(`gpu`)" in body for body in github.bot_comments()] == [False, True]
    github.push({KERNEL: ALSO_RIGHT})
    github.fail("PATCH", 200, meanwhile=lambda: github.violations.append("a stale result was posted"))
    assert "a newer commit has been pushed" in check("--ci", folder=folder).stderr


def test_in_actions_a_forks_job_has_its_summary_and_verdict_without_a_comment(check, repo, github, tmp_path):
    repo.commit({KERNEL: None})
    github.open(fork=True)
    folder, variables = github_job(github, tmp_path)
    done = check("--ci", folder=folder, variables=variables | {"GITHUB_TOKEN": READING_TOKEN})
    assert done.returncode == 1 and "no comment was posted" in done.stderr and github.comments == []
    assert "1 failed" in (tmp_path / "summary.md").read_text()


def test_in_actions_a_checkout_of_the_base_is_refused(check, repo, github, tmp_path):
    repo.commit({KERNEL: WRONG})
    github.open()
    folder, variables = github_job(github, tmp_path, ref="main")
    done = check("--ci", folder=folder, variables=variables)
    assert done.returncode == 2 and "nor a merge of it" in done.stderr


@pytest.mark.parametrize(("event", "status"), [({"merge_group": {"base_ref": "refs/heads/main"}}, 1), ({}, 2)])
def test_in_actions_a_merge_queue_has_a_base_and_a_push_has_none(check, repo, github, tmp_path, event, status):
    repo.commit({KERNEL: None, TOML: None})
    github.open()
    folder, variables = github_job(github, tmp_path)
    (tmp_path / "event.json").write_text(json.dumps(event))
    assert check("--ci", folder=folder, variables=variables).returncode == status and github.requests == []


def test_in_ci_nothing_runs_without_a_sandbox(check, repo, github, tmp_path, monkeypatch):
    monkeypatch.setattr("kernelgate.judge.pipeline.missing_layers", lambda _: ["landlock"])
    repo.commit({KERNEL: ALSO_RIGHT})
    github.open()
    folder, variables = github_job(github, tmp_path)
    done = check("--ci", folder=folder, variables=variables)
    assert done.returncode == 2 and "cannot apply landlock" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("project", ["3", "a fork"])
def test_in_gitlab_one_note_is_kept(check, repo, tmp_path, project):
    head = repo.commit({KERNEL: WRONG})
    repo.commit_on_main({"README.md": "Moved on"})
    git(tmp_path, "clone", "-q", "--bare", repo.folder, "upstream.git")
    if project != "3":
        repo.git("branch", "-f", "main", "change")  # the fork's own main would make the change look empty
    git(tmp_path, "clone", "-q", "--depth=1", "--branch=change", repo.folder.as_uri(), "build")
    with gitlab.GitLab(head) as server:
        theirs = server.add(1, "<!-- kernelgate check -->\ncopied")["body"]
        variables = {"GITLAB_CI": "true", "GITLAB_TOKEN": gitlab.TOKEN, "CI_API_V4_URL": server.url}
        variables |= {"CI_COMMIT_SHA": head, "CI_PROJECT_ID": project, "CI_MERGE_REQUEST_PROJECT_ID": "3"}
        variables |= {"CI_MERGE_REQUEST_IID": "12", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main"}
        variables |= {"CI_MERGE_REQUEST_PROJECT_URL": (tmp_path / "upstream").as_uri()}
        for _ in range(2):
            assert check("--ci", folder=tmp_path / "build", variables=variables).returncode == 1
            for _ in range(100):
                server.add(1, "talk")
    (ours,) = (note["body"] for note in server.notes if note["author"]["id"] == gitlab.ME)
    assert "smallest failing case" in ours and server.notes[0]["body"] == theirs and len(server.sent("PUT")) == 1


def test_a_merge_train_may_squash_and_a_container_may_not_own_the_checkout(check, repo):
    head = repo.commit({KERNEL: WRONG})
    repo.git("commit", "-q", "--amend", "-m", "Squashed")
    repo.git("remote", "add", "origin", repo.folder.as_uri())
    variables = {"GITLAB_CI": "true", "CI_PROJECT_ID": "3", "CI_MERGE_REQUEST_PROJECT_ID": "3"}
    variables |= {"CI_MERGE_REQUEST_IID": "12", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main"}
    variables |= {"CI_COMMIT_SHA": repo.git("rev-parse", "HEAD"), "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": head}
    repo.git("update-ref", "refs/remotes/origin/main", "main")
    variables["GIT_TEST_ASSUME_DIFFERENT_OWNER"] = "1"
    assert "neither the change's commit" in check("--ci", variables=variables).stderr
    assert check("--ci", variables={"CI_MERGE_REQUEST_EVENT_TYPE": "merge_train"}).returncode == 1
