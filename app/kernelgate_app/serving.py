"""`kernelgate serve`: the server, and with no broker also workers, which it keeps alive and stops."""

import itertools
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from urllib.parse import quote

import uvicorn

from kernelgate.judge import bench
from kernelgate.model.errors import UsageError
from kernelgate.model.settings import JudgeSettings, validated
from kernelgate_app import logs
from kernelgate_app.config import TOKEN_FILE, ServiceSettings
from kernelgate_app.server import create_app
from kernelgate_app.store import users
from kernelgate_app.store.database import open_database

WORKER_REFUSED = 2  # the exit status of a worker that restarting will not help
_RESTART_PAUSE_S = 1.0
_STOP_TIMEOUT_S = 15.0
_SAFE_TOKEN_CHARS = 16
_MOST_USUAL_WORKERS = 16  # they share one SQLite file


def worker_command(*arguments: str) -> list[str]:
    """-P keeps the current folder, with any app.py, worker.py or torch.py in it, off the import path."""
    return [sys.executable, "-P", "-m", "kernelgate_worker", *arguments]


def serve(settings: ServiceSettings, host: str, port: int) -> int:
    judging = validated(JudgeSettings)
    logs.configure(settings, "server")
    listener = _listen(host, port)
    token = settings.admin_token.get_secret_value() if settings.admin_token else _stored_token(settings)
    if len(token) < _SAFE_TOKEN_CHARS:
        logging.getLogger(__name__).warning(
            "KERNELGATE_ADMIN_TOKEN has under %d characters and can be guessed; `openssl rand -hex 24` makes one",
            _SAFE_TOKEN_CHARS,
        )
    app = create_app(settings, token)
    stopping: threading.Event = app.state.service.stopping
    # No access log: sign-in links carry a token.
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5)
    server = uvicorn.Server(config)

    def stop(number: int = 0, frame: FrameType | None = None) -> None:
        for worker in workers:
            worker.may_finish = number == signal.SIGTERM and not stopping.is_set()
        stopping.set()
        server.should_exit = True

    workers = [EmbeddedWorker(settings, gpu, stopping, stop) for gpu in _devices(settings, judging)]
    server.handle_exit = stop  # type: ignore[method-assign, assignment]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    for worker in workers:
        worker.start()
    _announce(settings, listener, token)
    try:
        server.run([listener])
    finally:
        stopping.set()
        for worker in workers:
            worker.join()
    return WORKER_REFUSED if any(worker.refused for worker in workers) else 0


def _devices(settings: ServiceSettings, judging: JudgeSettings) -> list[str | None]:
    """The GPU of each worker to run, or None."""
    if not settings.embedded:
        return []
    gpus: list[str | None] = [] if judging.device == "cpu" else [judging.gpu] if judging.gpu else [*bench.gpus()]
    count = settings.workers or len(gpus) or min(bench.jobs_on_cores(judging.threads), _MOST_USUAL_WORKERS)
    return list(itertools.islice(itertools.cycle(gpus or [None]), count))


class EmbeddedWorker(threading.Thread):
    def __init__(
        self, settings: ServiceSettings, gpu: str | None, stopping: threading.Event, stop_server: Callable[[], None]
    ) -> None:
        super().__init__(name="worker")
        self._environment = os.environ | {"KERNELGATE_DATA_DIR": str(settings.data_dir.resolve())}
        self._environment |= {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
        self._stopping, self._stop_server = stopping, stop_server
        self._drain_s = settings.drain_seconds
        self.refused = False
        self.may_finish = False  # its job, when the server stops

    def run(self) -> None:
        while not self._stopping.is_set():
            # In its own session, so that Ctrl-C reaches it once, through us.
            process = subprocess.Popen(worker_command(str(os.getpid())), env=self._environment, start_new_session=True)
            while process.poll() is None and not self._stopping.wait(_RESTART_PAUSE_S):
                pass
            if self.may_finish:
                process.terminate()
                deadline = time.monotonic() + self._drain_s
                while self.may_finish and process.poll() is None and time.monotonic() < deadline:
                    time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            try:
                process.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            if process.returncode == WORKER_REFUSED:
                self.refused = True
                self._stop_server()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None) or 0
        cause = os.strerror(code) if code > 0 else error
        raise UsageError(f"cannot listen on {host}:{port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _stored_token(settings: ServiceSettings) -> str:
    """Kept in a private file, so that the sign-in link stays the same from one start to the next."""
    path, database = settings.folder() / TOKEN_FILE, open_database(settings)
    with database() as session:
        is_good = path.exists() and (token := path.read_text().strip()) and not users.was_replaced(session, token)
    database.kw["bind"].dispose()
    if not is_good:
        path.touch(mode=0o600)
        path.write_text(users.new_token() + "\n")
    return path.read_text().strip()


def _announce(settings: ServiceSettings, listener: socket.socket, token: str) -> None:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    lines = [f"kernelgate is serving at {url}"]
    if settings.admin_token is None:
        lines.append(f"  sign in       {url}/signin?token={quote(token)}")
        lines.append(f"  for the CLI   export KERNELGATE_URL={url} KERNELGATE_TOKEN={token}")
    lines.append(f"  API docs      {url}/docs")
    if not settings.embedded:
        lines.append("  start workers with `kernelgate worker`")
    print("\n".join(lines), flush=True)
