"""The real application on loopback, with no worker: tests store the reports that they need."""

import contextlib
import re
import secrets
import socket
import threading

import httpx
import pytest
import uvicorn

from kernelgate.formats.source import Source
from kernelgate.judge.options import Options
from kernelgate_app.config import ServiceSettings
from kernelgate_app.server import create_app
from kernelgate_app.store import references, results, runs, submissions, suites, users
from kernelgate_app.store.jobs import Claim
from kernelgate_app.store.models import Submission
from tests.app.web.samples import KERNEL, REFERENCE
from tests.support.browser import browser, page  # noqa: F401
from tests.support.servers import TOKEN, wait_for

ROLES = {"owner": "submitter", "stranger": "submitter", "maintainer": "maintainer"}


class Site:
    def __init__(self, app, url, cleanup):
        self.app, self.url, self._cleanup = app, url, cleanup
        self.settings, self.database = app.state.service.settings, app.state.service.database
        self.tokens = {"admin": TOKEN} | {name: self.new_token(name, role).token for name, role in ROLES.items()}
        self.register("double")

    def new_token(self, name, role=None):
        with self.database.begin() as session:
            return users.create_token(session, users.find(session, "admin"), name, role)

    def register(self, name, code=REFERENCE):
        with self.database.begin() as session:
            references.register(session, users.find(session, "admin"), name, Source(name, {"reference.py": code}))

    def add(self, report=None, user="owner", reference="double", name="kernel.py", code=KERNEL, rival=None, **more):
        """The id of a submission that has this report, or that is queued."""
        with self.database.begin() as session:
            owner, version = users.ensure(session, user, "submitter"), references.resolve(session, reference)
            options = Options(rival=rival and Source.from_bytes(name, rival))
            row = submissions.add(session, owner, version, Source.from_bytes(name, code), options, None, **more)
        if report is not None:
            self.finish(row.id, report)
        return row.id

    def add_run(self, report=None, label=None, suite="pair", problem="first", **more):
        """The id of a run with one kernel, for a suite of two problems."""
        source = Source.from_bytes("first.py", KERNEL + f"# {secrets.token_hex()}".encode())
        kernels = [{"problem": problem, "filename": f"{problem}.py", "digest": source.digest}]
        listed = [{"name": name, "reference": "double"} for name in (problem, "second")]
        request = runs.RunRequest(label=label or "model", hardware="cpu-a", kernels=kernels, **more)
        with self.database.begin() as session:
            admin, owner = users.find(session, "admin"), users.find(session, "owner")
            version, _ = suites.register(session, admin, suites.SuiteRequest(name=suite, problems=listed))
            run, _ = runs.start(session, owner, version, request)
            queued, _ = runs.supply(session, owner, run, 0, source)
        if report is not None:
            self.finish(queued.id, report)
        return run.id

    def change(self, id, **columns):
        with self.database.begin() as session:
            session.query(Submission).filter_by(id=id).update(columns)

    def finish(self, id, report):
        self.change(id, status="running", attempt=1)
        with self.database.begin() as session:
            assert results.store_report(session, Claim(Submission, id, 1), report)

    def client(self, user=None, token=None):
        """With a browser's cookie, and the forms' proof in `csrf`."""
        client = httpx.Client(base_url=self.url, headers={"Accept": "text/html"})
        self._cleanup.callback(client.close)
        client.csrf = ""
        if user or token:
            assert client.get("/signin", params={"token": token or self.tokens[user]}).status_code == 303
            client.csrf = re.search(r'name="csrf" value="(\w+)"', client.get("/tokens").text)[1]
        return client

    def sign_in(self, tab, user):
        tab.goto(f"{self.url}/signin?token={self.tokens[user]}")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    app = create_app(ServiceSettings(data_dir=tmp_path_factory.mktemp("site"), max_upload_mb=2), TOKEN)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as cleanup:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(setattr, server, "should_exit", True)
        wait_for(lambda: server.started, "the server")
        yield Site(app, f"http://127.0.0.1:{listener.getsockname()[1]}", cleanup)


@pytest.fixture
def public(site, monkeypatch):
    monkeypatch.setattr(site.settings, "public", True)
