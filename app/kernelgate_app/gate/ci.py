"""`kernelgate check --ci`: what a job of GitHub Actions or GitLab CI is about, and where its results go."""

import base64
import contextlib
import json
import os
import secrets
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import httpx

from kernelgate.model.errors import UsageError
from kernelgate_app.gate import markdown, wording
from kernelgate_app.gate.forge import GITHUB_HEADERS, Api, Comment, ForgeError, Json
from kernelgate_app.gate.git import GitError, Repository
from kernelgate_app.gate.results import Summary

_RETRY_PAUSES_S = (1.0, 3.0, 9.0)
_LONGEST_WAIT_S = 120.0  # a runner's minutes are paid for


def _variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise UsageError(f"--ci needs {name}, which the runner sets")
    return value


class CiJob(ABC):
    token_variable: str
    api_variable: str
    remote = "origin"

    def __init__(self, repository: Repository, label: str | None) -> None:
        self.repository, self.label = repository, label
        self.marker = f"<!-- kernelgate check{f' {label}' if label else ''} -->"
        repository.config["safe.directory"] = "*"  # in a container, the checkout belongs to another user
        self.base_branch: str | None = None
        self.head: str | None = None  # of the pull or merge request, if the job is for one
        self.rewritten: str | None = None  # what a merge train made of it, by squashing or rebasing

    def fetch_base(self) -> str | None:
        if self.base_branch is None:
            return None
        if self.head is not None and not self.repository.is_at_or_merges(self.rewritten or self.head):
            # Were the base checked out, nothing would have changed, and every change would pass.
            raise UsageError(f"the checkout is neither the change's commit {self.head[:12]} nor a merge of it")
        try:
            return self.repository.fetch(self.remote, self.base_branch)
        except GitError as error:
            try:  # a full clone that kept no credentials
                return self.repository.sha(f"refs/remotes/{self.remote}/{self.base_branch}")
            except GitError:
                raise UsageError(f"cannot fetch the base branch {self.base_branch}: {error}") from None

    @contextlib.contextmanager
    def printing_reports(self) -> Iterator[None]:
        yield

    def render(self, outcome: Summary) -> str:
        return markdown.render(
            outcome, headline=outcome.headline + (f" ({markdown.code(self.label)})" if self.label else "")
        )

    def publish(self, outcome: Summary) -> None:
        """The verdict is the job's exit status, so a comment that cannot be posted is only a warning."""
        if self.head is not None and (trouble := self._post(outcome)):
            print(f"kernelgate: no comment was posted: {trouble}", file=sys.stderr)

    def _post(self, outcome: Summary) -> str | None:
        token = os.environ.get(self.token_variable, "").strip()
        if not (token and token.isascii() and token.isprintable()):
            return f"{self.token_variable} holds no token"
        pauses = iter(_RETRY_PAUSES_S)
        with httpx.Client() as http:
            api = Api(http, _variable(self.api_variable), {"Authorization": f"Bearer {token}"})
            while True:
                try:
                    comment = self._comment(api)
                    if self._latest_head(api) != self.head:
                        return "a newer commit has been pushed"
                    comment.publish(self.render(outcome), create=outcome.is_worth_a_comment)
                    return None
                except ForgeError as error:
                    pause_s = next(pauses, None)
                    if not error.is_passing or pause_s is None or (error.pause_s or 0) > _LONGEST_WAIT_S:
                        return str(error)
                    time.sleep(error.pause_s or pause_s)

    @abstractmethod
    def _comment(self, api: Api) -> Comment: ...

    @abstractmethod
    def _latest_head(self, api: Api) -> str: ...


class GitHubActions(CiJob):
    token_variable, api_variable = "GITHUB_TOKEN", "GITHUB_API_URL"

    def __init__(self, repository: Repository, label: str | None) -> None:
        super().__init__(repository, label)
        self._path = f"/repos/{_variable('GITHUB_REPOSITORY')}"
        try:
            event = json.loads(Path(_variable("GITHUB_EVENT_PATH")).read_bytes())
            if pull := event.get("pull_request"):
                self._number, self.head, self.base_branch = pull["number"], pull["head"]["sha"], pull["base"]["ref"]
            elif group := event.get("merge_group"):
                self.base_branch = group["base_ref"].removeprefix("refs/heads/")
        except (OSError, ValueError, LookupError, AttributeError, TypeError) as error:
            raise UsageError(f"cannot read the event in GITHUB_EVENT_PATH: {error!r}") from None

    @contextlib.contextmanager
    def printing_reports(self) -> Iterator[None]:
        """The runner obeys commands in a step's output, and uploaded code writes part of a report."""
        word = secrets.token_hex(16)
        print(f"::stop-commands::{word}", flush=True)
        try:
            yield
        finally:
            print(f"::{word}::", flush=True)

    def publish(self, outcome: Summary) -> None:
        prefix = self.repository.prefix
        for note in wording.annotations(outcome):
            place = f"file={_property(prefix + note.spot.path)},line={note.spot.line},title={_property(note.title)}"
            print(f"::{'error' if note.level == 'failure' else 'warning'} {place}::{_data(note.message)}", flush=True)
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(summary).open("a", encoding="utf-8") as file:
                file.write(self.render(outcome))
        super().publish(outcome)

    def _comment(self, api: Api) -> Comment:
        api.headers |= GITHUB_HEADERS
        try:
            me = api.json("GET", "/user")["id"]
        except ForgeError as error:
            if error.is_passing:
                raise
            me = None  # a workflow's token belongs to a bot, and may not ask

        def is_ours(comment: Json) -> bool:
            author = comment.get("user") or {}
            return bool(author.get("type") == "Bot" if me is None else author.get("id") == me)

        issues = f"{self._path}/issues"
        return Comment(api, f"{issues}/{self._number}/comments", f"{issues}/comments", self.marker, is_ours)

    def _latest_head(self, api: Api) -> str:
        return str(api.json("GET", f"{self._path}/pulls/{self._number}")["head"]["sha"])


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")


class GitLabCi(CiJob):
    token_variable, api_variable = "GITLAB_TOKEN", "CI_API_V4_URL"  # a job's own token cannot write notes

    def __init__(self, repository: Repository, label: str | None) -> None:
        super().__init__(repository, label)
        if number := os.environ.get("CI_MERGE_REQUEST_IID"):
            project = _variable("CI_MERGE_REQUEST_PROJECT_ID")
            self._path = f"/projects/{project}/merge_requests/{number}"
            self.base_branch = _variable("CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
            # The first is set only where the job's own commit is a merge.
            self.head = os.environ.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or _variable("CI_COMMIT_SHA")
            if os.environ.get("CI_MERGE_REQUEST_EVENT_TYPE") == "merge_train":
                self.rewritten = _variable("CI_COMMIT_SHA")
            if project != _variable("CI_PROJECT_ID"):  # in a fork, origin's branches are the author's
                self.remote = _variable("CI_MERGE_REQUEST_PROJECT_URL") + ".git"
                if token := os.environ.get("CI_JOB_TOKEN"):
                    login = base64.b64encode(f"gitlab-ci-token:{token}".encode()).decode()
                    repository.config[f"http.{self.remote}.extraHeader"] = f"Authorization: Basic {login}"

    def _comment(self, api: Api) -> Comment:
        me, notes = api.json("GET", "/user")["id"], f"{self._path}/notes"
        return Comment(api, notes, notes, self.marker, lambda note: note["author"]["id"] == me, "PUT")

    def _latest_head(self, api: Api) -> str:
        return str(api.json("GET", self._path)["sha"])


def current_job(repository: Repository, label: str | None) -> CiJob:
    if os.environ.get("GITHUB_ACTIONS"):
        return GitHubActions(repository, label)
    if os.environ.get("GITLAB_CI"):
        return GitLabCi(repository, label)
    raise UsageError("--ci works in GitHub Actions and GitLab CI; elsewhere, use --base, --junit and --markdown")
