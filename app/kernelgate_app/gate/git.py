"""Reading commits from the git repository around a folder."""

import functools
import os
import subprocess
from pathlib import Path

from kernelgate.model.errors import UsageError
from kernelgate_app.gate.trees import FILE_MODES, Change, Commit, Entry, Folder

GIT_TIMEOUT_S = 600
KEPT_BLOBS = 10_000
_DEPTHS = (100, 2_000, 2**31 - 1)  # the last is git's word for everything


class GitError(UsageError):
    pass


class Repository:
    """Paths are relative to `folder`, which may be below the repository's top."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config: dict[str, str] = {}  # given through variables, since any user can read a command line
        self._blob = functools.lru_cache(KEPT_BLOBS)(lambda blob: self._run("cat-file", "blob", blob))

    def _run(self, *arguments: str) -> bytes:
        first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        environment = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(first + len(self.config))}
        for at, (key, value) in enumerate(self.config.items(), first):
            environment |= {f"GIT_CONFIG_KEY_{at}": key, f"GIT_CONFIG_VALUE_{at}": value}
        try:
            done = subprocess.run(
                ["git", *arguments], cwd=self.folder, env=environment, capture_output=True, timeout=GIT_TIMEOUT_S
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GitError(f"cannot run git {arguments[0]}: {error}") from None
        if done.returncode:
            raise GitError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def _text(self, *arguments: str) -> str:
        return os.fsdecode(self._run(*arguments)).removesuffix("\n")

    def _names(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._run(*arguments)).split("\0")[:-1]

    @property
    def prefix(self) -> str:
        """From the repository's top to the folder."""
        return self._text("rev-parse", "--show-prefix")

    def sha(self, revision: str) -> str:
        self._run("rev-parse", "--git-dir")
        try:
            return self._text("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except GitError:
            raise GitError(f"{revision} is not a commit of this repository; fetch it first") from None

    def is_at_or_merges(self, sha: str) -> bool:
        """Reads the commit itself, because a shallow clone hides parents from git's other commands."""
        header = self._text("cat-file", "commit", "HEAD").partition("\n\n")[0]
        return sha == self.sha("HEAD") or f"parent {sha}" in header.splitlines()

    def commit(self, sha: str) -> Commit:
        entries = {}
        for line in self._names("ls-tree", "-r", "-l", "-z", sha):
            facts, _, path = line.partition("\t")
            mode, _, blob, size = facts.split()
            entries[path] = Entry(mode in FILE_MODES, int(size) if size.isdecimal() else 0, blob)
        return Commit(sha, entries, self._blob)

    def _start(self, base: str) -> str | None:
        try:
            return self._text("merge-base", base, "HEAD")
        except GitError:
            return None

    def fetch(self, remote: str, branch: str) -> str:
        """The tip of a branch, with as much history as it takes to meet HEAD's."""
        is_shallow = self._text("rev-parse", "--is-shallow-repository") == "true"
        for depth in [[f"--depth={depth}"] for depth in _DEPTHS] if is_shallow else [[]]:
            wanted = [f"refs/heads/{branch}", *([self.sha("HEAD")] if depth else [])]
            self._run("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *depth, "--", remote, *wanted)
            if self._start(tip := self.sha("FETCH_HEAD")):
                break
        return tip

    def change(self, base: str, *, committed: bool) -> Change:
        """From `base` to HEAD if `committed`, and else to the files as they are now."""
        tip = self.commit(self.sha(base))
        if (start_sha := self._start(tip.sha)) is None:
            raise GitError(f"{base} and HEAD have no commit in common here; in a shallow clone, fetch more history")
        start = self.commit(start_sha)
        if committed:
            head = self.commit(self.sha("HEAD"))
            return Change(head, tip, start, head.changes_since(start))
        paths = self._names("diff", "--name-only", "--no-renames", "--relative", "-z", start_sha, "--")
        paths += self._names("ls-files", "--others", "--exclude-standard", "-z")
        return Change(Folder(self.folder), tip, start, set(paths))
