"""What GitHub's runner does around an action: the checkout, the variables, and the steps."""

import json
import re
import subprocess

import yaml

from tests.app.gate.github import NAME, WORKFLOW_TOKEN
from tests.app.gate.repositories import git
from tests.support.snippets import ROOT


def github_job(github, folder, ref="refs/pull/1/merge"):
    """A checkout of one commit, by default GitHub's trial merge, and the job's variables."""
    repo, workspace = github.repo, folder / "workspace"
    tree = repo.git("merge-tree", "--write-tree", "main", "change")
    repo.git("update-ref", "refs/pull/1/merge", repo.git("commit-tree", tree, "-p", "main", "-p", "change", "-m", "M"))
    git(folder, "init", "-q", workspace)
    git(workspace, "remote", "add", "origin", repo.folder.as_uri())
    git(workspace, "fetch", "-q", "--depth=1", "origin", ref)
    git(workspace, "checkout", "-q", "FETCH_HEAD")
    (folder / "event.json").write_text(json.dumps({"pull_request": github.pulls[1]}))
    variables = {"GITHUB_ACTIONS": "true", "GITHUB_REPOSITORY": NAME, "GITHUB_TOKEN": WORKFLOW_TOKEN}
    variables |= {"GITHUB_EVENT_PATH": str(folder / "event.json"), "GITHUB_STEP_SUMMARY": str(folder / "summary.md")}
    return workspace, variables | {"GITHUB_API_URL": github.url, "GITHUB_ACTION_PATH": str(ROOT)}


def run_action(workspace, variables, inputs):
    """The first step that fails, or the last. An expression that this does not know is an error."""
    action, variables = yaml.safe_load((ROOT / "action.yml").read_text()), dict(variables)
    context = {"github.token": variables.pop("GITHUB_TOKEN")}  # a runner does not put it in the environment

    def expanded(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], text)

    assert inputs.keys() <= action["inputs"].keys()
    for name, declared in action["inputs"].items():
        context[f"inputs.{name}"] = inputs.get(name, expanded(declared["default"]))
    for step in action["runs"]["steps"]:
        if "if" in step and (test := re.fullmatch(r"(\S+) == '(\w+)'", step["if"]))[2] != context[test[1]]:
            continue
        assert step["shell"] == "bash" and "${{" not in step["run"]
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=workspace / expanded(step.get("working-directory", ".")),
            env=variables | {name: expanded(value) for name, value in step["env"].items()},
            capture_output=True,
            text=True,
            timeout=300,
        )
        if done.returncode:
            break
    return done
