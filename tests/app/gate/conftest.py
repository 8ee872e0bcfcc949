import contextlib
import os
import shutil
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select, update

from kernelgate_app.cli.main import main
from kernelgate_app.config import ServiceSettings
from kernelgate_app.gate import ci
from kernelgate_app.github.tables import Post, Pull
from kernelgate_app.server import create_app
from kernelgate_app.store import jobs, results, sources
from kernelgate_app.store.database import open_database
from kernelgate_app.store.models import Submission
from tests.app.gate.github import GitHub
from tests.app.gate.repositories import Repo, report
from tests.support.servers import TOKEN


class Server:
    """The real application, whose loop the test turns by hand, and whose worker the test plays."""

    def __init__(self, settings):
        self.app = create_app(settings, TOKEN)
        self.http, self.bot, self.database = (
            TestClient(self.app),
            self.app.state.github,
            self.app.state.service.database,
        )

    def close(self):
        self.app.state.service.waker.close()
        self.database.kw["bind"].dispose()

    def deliver(self, *webhooks):
        for webhook in webhooks:
            assert self.http.post("/github/webhook", **webhook).is_success

    def hear(self, *webhooks):
        self.deliver(*webhooks)
        self.work()

    def work(self):
        turns = 0
        while self.bot.take_turn():
            assert (turns := turns + 1) < 50

    def wait(self, seconds):
        """Brings everything that is due that much nearer, and then works."""
        with self.database.begin() as session:
            for table, names in ((Pull, ("due_at", "lease_ends", "paused_until")), (Post, ("send_at", "confirm_at"))):
                session.execute(update(table).values({name: getattr(table, name) - seconds for name in names}))
        self.work()

    def submissions(self):
        with self.database() as session:
            return session.scalars(select(Submission).order_by(Submission.created_at)).all()

    def text_of(self, digest):
        with self.database() as session:
            (data,) = sources.load(session, digest, "").files.values()
        return data.decode()

    def judge(self, verdict="passed", *, hardware="cpu", **fields):
        """Gives every queued submission this report."""
        with self.database.begin() as session:
            while claim := jobs.claim(session, hardware, 60):
                if claim.table is Submission:
                    assert results.store_report(session, claim, report(verdict, **fields))
        self.wait(60)


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """A repository and a migrated database, which are quicker to copy than to make."""
    folder = tmp_path_factory.mktemp("originals")
    Repo(folder / "repository").start()
    open_database(ServiceSettings(data_dir=folder / "data")).kw["bind"].dispose()
    return folder


@pytest.fixture
def repo(originals, tmp_path):
    return Repo(shutil.copytree(originals / "repository", tmp_path / "repository"))


@pytest.fixture
def github(repo):
    with GitHub(repo) as github:
        yield github


@pytest.fixture
def start(github, originals, tmp_path, monkeypatch):
    """Starts a server. Those of one test share their database."""
    shutil.copytree(originals / "data", tmp_path / "data")
    for name, value in (github.settings | {"pause_seconds": 30}).items():
        monkeypatch.setenv(f"KERNELGATE_GITHUB_{name.upper()}", str(value))
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            contextlib.closing(Server(ServiceSettings(data_dir=tmp_path / "data", **settings)))
        )


@pytest.fixture
def server(start):
    return start()


@pytest.fixture
def check(repo, monkeypatch, capsys):
    """Runs in this process, to share its judge. The variables of any CI job around the tests are put aside."""
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "GITLAB_", "CI_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(ci, "_RETRY_PAUSES_S", (0, 0, 0))

    def check(*arguments, folder=repo.folder, variables=None):
        for name, value in (variables or {}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", ["kernelgate", "check", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return subprocess.CompletedProcess(arguments, ended.value.code, *capsys.readouterr())

    return check
