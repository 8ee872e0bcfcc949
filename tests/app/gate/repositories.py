"""Real git repositories with a kernelgate.toml, and reports to stand in for a worker's."""

import os
import subprocess

from kernelgate.model.report import Report
from tests.support.snippets import DOUBLE, RIGHT

CHECK = '[[check]]\nname = "double"\nreference = "refs/double.py"\nsubmission = "kernels/double.py"\n'
REFERENCE = "import torch\n" + DOUBLE
ALSO_RIGHT = "def kernel(x):\n    return x * 2.0\n"
FILES = {"kernelgate.toml": CHECK, "refs/double.py": REFERENCE, "kernels/double.py": RIGHT, "README.md": "Kernels\n"}
_PLAIN_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *arguments, text=True):
    command = ["git", "-c", "user.name=tests", "-c", "user.email=tests@example.invalid", *map(str, arguments)]
    output = subprocess.run(command, cwd=folder, env=os.environ | _PLAIN_GIT, capture_output=True, check=True).stdout
    return output.decode().strip() if text else output


class Repo:
    def __init__(self, folder):
        self.folder = folder

    def start(self, files=FILES):
        """With `files` on main, and the branch `change` checked out."""
        self.folder.mkdir()
        self.git("init", "-q", "--template=", "-b", "main")
        self.commit(files)
        self.git("checkout", "-q", "-b", "change")

    def git(self, *arguments, text=True):
        return git(self.folder, *arguments, text=text)

    def write(self, files):
        """None deletes."""
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")
        return self.git("rev-parse", "HEAD")

    def commit_on_main(self, files):
        self.git("checkout", "-q", "main")
        sha = self.commit(files)
        self.git("checkout", "-q", "change")
        return sha


def report(verdict="passed", **fields):
    usual = {"reference": "refs/double.py", "submission": "kernels/double.py", "seed": 7, "replay": "kernelgate verify"}
    usual["environment"] = {"device": "cpu", "hardware": "cpu", "threads": 1, "versions": {}, "isolation": []}
    if verdict == "failed":
        usual["findings"] = [{"kind": "wrong_value", "message": "output[0] is 3, expected 2"}]
    return Report.model_validate(usual | {"verdict": verdict} | fields)
