"""A real server in a thread, with no worker: the test claims jobs itself and says how each ends."""

import contextlib
import socket
import threading

import httpx
import uvicorn

from kernelgate import Client
from kernelgate.formats.source import Source
from kernelgate.model.report import Environment, Report, Screening, Speedup
from kernelgate_app.config import ServiceSettings
from kernelgate_app.server import create_app
from kernelgate_app.store import jobs, results
from kernelgate_app.store.models import ReferenceVersion
from tests.support.servers import TOKEN, wait_for

CPU = Environment(device="cpu", hardware="cpu", threads=1, versions={}, isolation=[])


def code(text="x = 1", name="k.py"):
    return Source.from_bytes(name, text.encode())


def report(verdict="passed", speedup=None, hardware="cpu", interpreted=False, **fields):
    """`speedup` is a value with its interval's ends."""
    return Report(
        verdict=verdict,
        reference="r",
        submission="k.py",
        seed=0,
        speedup=speedup and Speedup(value=speedup[0], low=speedup[1], high=speedup[2]),
        environment=CPU.model_copy(update={"hardware": hardware, "triton_interpreted": interpreted}),
        **fields,
    )


class Desk:
    def __init__(self, app, url, cleanup):
        self.app, self.url, self.service, self._cleanup = app, url, app.state.service, cleanup
        self.admin = cleanup.enter_context(Client(url, TOKEN, patience=0))
        self.http = cleanup.enter_context(httpx.Client(base_url=url, headers=bearer(TOKEN), timeout=60))
        self._clients = {}

    def user(self, name, role="submitter"):
        if name not in self._clients:
            token = self.admin.create_token(name, role=role).token
            self._clients[name] = self._cleanup.enter_context(Client(self.url, token, patience=0))
            self._clients[name].headers = bearer(token)
        return self._clients[name]

    def claim(self, hardware="cpu"):
        """The next submission. References on the way are found usable."""
        with self.service.database.begin() as session:
            while (claim := jobs.claim(session, hardware, 3600)) and claim.table is ReferenceVersion:
                results.store_screening(session, claim, Screening(usable=True, warnings=["a quote of the reference"]))
            return claim

    def finish(self, claim, *arguments, **fields):
        with self.service.database.begin() as session:
            return results.store_report(session, claim, report(*arguments, **fields))

    def judged(self, client, reference, *arguments, options=None, source=None, **fields):
        """Submits, and stores that report for it. Returns its id."""
        queued = client.submit(reference, source or code(), **options or {})
        claim = self.claim()
        assert claim.id == queued.id
        assert self.finish(claim, *arguments, **fields)
        return queued.id

    def suite_and_run(self, client, name):
        """A suite of the reference of that name, and a run that awaits `code()`. Gives what asked for each."""
        suite = {"name": name, "problems": [{"name": "p", "reference": name}]}
        self.http.post("/api/v1/suites", json=suite).raise_for_status()
        kernels = [{"problem": "p", "filename": "k.py", "digest": code().digest}]
        request = {"label": "first", "hardware": "elsewhere", "kernels": kernels}
        run = self.http.post(f"/api/v1/suites/{name}/runs", json=request, headers=client.headers).json()
        return suite, {"id": run["id"], "request": request}

    def clear_queue(self):
        for status in jobs.UNFINISHED:
            for record in self.admin.submissions(status=status):
                self.admin.cancel(record.id)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@contextlib.contextmanager
def open_desk(folder, **settings):
    app = create_app(ServiceSettings(data_dir=folder, **settings), TOKEN)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2))
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as cleanup:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_for(lambda: server.started, "the server")
            yield Desk(app, f"http://127.0.0.1:{listener.getsockname()[1]}", cleanup)
        finally:
            app.state.service.stopping.set()
            server.should_exit = True
            thread.join(30)
            app.state.service.database.kw["bind"].dispose()
