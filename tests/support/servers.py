"""Real servers on loopback, each started for the tests and stopped after them."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psycopg
import pytest

from kernelgate import Client

KERNELGATE = str(Path(sys.executable).with_name("kernelgate"))
TOKEN = "kg_token-of-the-tests"


def wait_for(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def descendants(pid):
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    found = [child for child, parent in parents.items() if parent == pid]
    for process in found:
        found += [child for child, parent in parents.items() if parent == process]
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


class Service:
    """A running `kernelgate serve`."""

    def __init__(self, process, environment):
        self.process = process
        self.url = process.stdout.readline().split()[-1]
        self.environment = environment | {"KERNELGATE_URL": self.url, "KERNELGATE_TOKEN": TOKEN}
        self.client = Client(self.url, TOKEN)
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=120)

    def cli(self, *arguments):
        command = [KERNELGATE, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=240)

    def judge(self, reference, path, **options):
        return self.client.wait(self.client.submit(reference, path, **options).id, timeout=180)

    def wait_until_checking(self, submission_id):
        def is_checking():
            progress = self.client.submission(submission_id).progress
            return progress and progress.stage == "checking"

        wait_for(is_checking, "the job to start")


def variables(**settings):
    return os.environ | {f"KERNELGATE_{name.upper()}": str(value) for name, value in settings.items()}


@contextlib.contextmanager
def serving(folder, port=0, **settings):
    environment = variables(**{"admin_token": TOKEN} | settings)
    command = [KERNELGATE, "serve", "--port", str(port)]
    with running(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        service = Service(process, environment)
        with service.client, contextlib.closing(service.http):
            yield service


class Postgres:
    """A server of its own, whose `url` lacks a database's name. Unless `durable`, it does not wait for the disk."""

    def __init__(self, folder, durable):
        self._programs, self._folder, self._port = Path(find_initdb()).resolve().parent, folder, free_port()
        self._options = [
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self._port),
            "-k",
            folder,
        ]
        self._options += [] if durable else ["-F"]
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if user:
            shutil.chown(folder, **user)
        self._quietly = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **user}
        setup = ["-D", "data", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self._programs / "initdb", *setup], check=True, **self._quietly)
        self.url = f"postgresql://tests@127.0.0.1:{self._port}"

    def start(self):
        self.process = subprocess.Popen([self._programs / "postgres", *self._options], **self._quietly)
        ready = [self._programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self._port)]
        wait_for(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")

    def stop(self, number=signal.SIGINT):
        """SIGTERM would wait for every pooled connection. After SIGQUIT, the next start is a crash recovery."""
        self.process.send_signal(number)
        self.process.wait(120)


def find_initdb():
    return max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")


@contextlib.contextmanager
def running_postgres(durable=False):
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder, durable)
        try:
            server.start()
            yield server
        finally:
            server.stop(signal.SIGQUIT)


def new_database(server_url):
    name = f"test_{secrets.token_hex(4)}"
    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server_url}/{name}"


@contextlib.contextmanager
def running_redis():
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with tempfile.TemporaryDirectory() as folder, running(command, cwd=folder, stdout=subprocess.DEVNULL):
        wait_for(lambda: is_listening(port), "Redis")
        yield f"redis://127.0.0.1:{port}/0"


@pytest.fixture(scope="session")
def postgres():
    """The URL of a server, without a database's name."""
    if find_initdb() is None:
        pytest.skip("PostgreSQL is not installed (no initdb)")
    with running_postgres() as server:
        yield server.url


@pytest.fixture
def postgres_url(postgres):
    return new_database(postgres)


@pytest.fixture
def redis_url():
    if shutil.which("redis-server") is None:
        pytest.skip("Redis is not installed (no redis-server)")
    with running_redis() as url:
        yield url
