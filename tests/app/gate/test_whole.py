"""The action's steps, and the App on a real server with a real worker."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
from importlib import resources

import httpx
import jsonschema
import pytest
import yaml

from kernelgate_app.gate import config
from tests.app.gate.github import WORKFLOW_TOKEN
from tests.app.gate.repositories import ALSO_RIGHT, CHECK
from tests.app.gate.runners import github_job, run_action
from tests.support.servers import KERNELGATE, TOKEN, running, serving, wait_for
from tests.support.snippets import ROOT, WRONG

KERNEL = "kernels/double.py"
# It shows its variables, and whether it can open the file in which the test's own checkout holds a token.
CURIOUS = """import os
def kernel(x):
    try:
        found = open({path!r}).read()
    except OSError as error:
        found = type(error).__name__
    raise ValueError(f"{{found}} {{[name for name in os.environ if 'TOKEN' in name]}}")
"""


def validate(document, name):
    schema = resources.files("check_jsonschema.builtin_schemas.vendor").joinpath(f"{name}.json").read_text()
    jsonschema.validate(document, json.loads(schema))


IN_A_PACKAGE = {KERNEL: "from mine import kernel\n", "src/mine/__init__.py": ALSO_RIGHT}


def test_the_action_meets_githubs_schema():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    validate(action, "github-actions")
    del action["runs"]["steps"][0]["shell"]
    with pytest.raises(jsonschema.ValidationError):
        validate(action, "github-actions")


def test_the_files_in_the_docs_are_valid():
    text = (ROOT / "docs/pull-requests.md").read_text()
    workflow, pipeline = (yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL))
    workflow["on"] = workflow.pop(True)  # YAML 1.1 reads the word as a boolean
    validate(workflow, "github-workflows")
    validate(pipeline, "gitlab-ci")
    assert config.parse(re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1].encode())
    assert all(f"| `{key}` |" in text for key in config.Check.model_fields)


@pytest.mark.slow
def test_the_action_installs_itself_and_gates_a_pull_request(repo, github, tmp_path):
    # A Python with the dependencies and without kernelgate, whose pip has no index to ask.
    venv.create(tmp_path / "python", symlinks=True)
    (packages,) = (tmp_path / "python").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    traps = dict.fromkeys(["pip.py", "kernelgate_app/__init__.py"], "raise SystemExit(0)")
    repo.commit(traps | {KERNEL: CURIOUS.format(path=str(tmp_path / "workspace/.git/config")), "kernelgate.toml": None})
    github.open()
    workspace, variables = github_job(github, tmp_path)
    subprocess.run(["git", "config", "http.extraheader", WORKFLOW_TOKEN], cwd=workspace, check=True)
    variables |= {"PATH": f"{tmp_path}/python/bin:{os.environ['PATH']}", "HOME": str(tmp_path)}
    variables |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    variables |= {"KERNELGATE_DEVICE": "cpu", "KERNELGATE_SANDBOX_READ": sysconfig.get_path("purelib")}

    done = run_action(workspace, variables, {"junit": "a b/$(x).xml", "server-token": TOKEN})
    assert (done.returncode, "FAILED" in done.stdout) == (1, True), done.stderr
    assert (packages / "kernelgate_app/gate/ci.py").exists() and (workspace / "a b/$(x).xml").exists()
    assert f"::error file={KERNEL},line=7," in done.stdout
    assert "PermissionError []" in github.comment and "`double` is removed from kernelgate.toml" in github.comment
    assert (tmp_path / "summary.md").read_text() in github.comment


@pytest.mark.slow
def test_a_server_that_is_restarted_gates_a_pull_request_and_serves_the_action(repo, github, tmp_path):
    settings = {f"github_{name}": value for name, value in (github.settings | {"pause_seconds": 0.1}).items()}
    repo.commit({KERNEL: WRONG})
    github.fail(".", 503, times=1000)
    with serving(tmp_path, **settings) as service:
        assert httpx.post(f"{service.url}/github/webhook", **github.open()).status_code == 202
    github.mend()
    with serving(tmp_path, **settings) as service:
        wait_for(lambda: "1 failed" in "".join(github.bot_comments()), "the failure")
        assert github.conclusions == ["failure"] and "smallest failing case  n=1" in github.comment
        assert [(note["path"], note["start_line"]) for note in github.check_runs[0]["annotations"]] == [(KERNEL, 1)]

        httpx.post(f"{service.url}/github/webhook", **github.push(IN_A_PACKAGE))
        wait_for(lambda: "1 passed" in github.comment, "the pass")
        speeds = r"\| ✅ passed \| numeric holds, bitwise holds( \| [\d.]+x \([\d.]+ to [\d.]+\), [a-z ]+){2} \|"
        assert github.conclusions == ["failure", "success"] and re.search(speeds, github.comment)

        service.client.register("named", repo.folder / "refs/double.py")
        repo.commit({"kernelgate.toml": CHECK + CHECK.replace('"double"', '"b"').replace("refs/double.py", "named")})
        github.push({})
        github.comments.clear()
        workspace, variables = github_job(github, tmp_path)
        inputs = {"install": "false", "python": sys.executable, "url": service.url, "server-token": TOKEN}
        done = run_action(workspace, os.environ | variables, inputs)
        assert done.returncode == 0, done.stderr
        assert len(re.findall(speeds, github.comment)) == 2 and f"{service.url}/submissions/" in github.comment
        assert service.client.leaderboard("named").entries == []

        def newest():
            return service.http.get("/api/v1/submissions").json()["submissions"][0]

        repo.write({"kernelgate.toml": CHECK + "hardware = 'absent'"})
        command = [KERNELGATE, "check", "--url", service.url]
        with running(command, cwd=repo.folder, env=service.environment, stderr=subprocess.PIPE) as job:
            assert job.stderr.readline().startswith(b"double: no worker on absent") and newest()["status"] == "queued"
        assert job.returncode != 0 and newest()["status"] == "cancelled"

        stranger = service.environment | {"KERNELGATE_TOKEN": "kg_revoked"}
        refused = subprocess.run(command, cwd=repo.folder, env=stranger, capture_output=True, text=True)
        assert (refused.returncode, refused.stderr) == (2, "kernelgate: the token is not valid\n")
