"""Submissions through a cluster whose parts are killed, frozen and wiped. A test and a benchmark share it."""

import contextlib
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import redis

from kernelgate import Client
from tests.support.desk import code
from tests.support.servers import (
    KERNELGATE,
    TOKEN,
    free_port,
    is_listening,
    new_database,
    running,
    running_postgres,
    running_redis,
    variables,
    wait_for,
)
from tests.support.snippets import RIGHT, WRONG

TINY = """
import torch
def reference(x):
    return x * 2
def make_inputs(n):
    return (torch.randn(n),)
DOMAIN = {"n": [4]}
FIXED_VALUES, CONTIGUOUS = ["x"], True
"""
AHEAD = 10  # uploads stay this far ahead of verdicts, so that faults meet uploads too
# The database itself notes every write of a report, so the count does not rest on the code under test.
AUDIT = """
CREATE TABLE report_writes (id text);
CREATE FUNCTION note_write() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO report_writes VALUES (NEW.id); RETURN NULL; END';
CREATE TRIGGER audit AFTER UPDATE OF report ON submissions FOR EACH ROW EXECUTE FUNCTION note_write();
"""


class Cluster:
    """A server and workers on PostgreSQL and Redis. Their logs go to the folder."""

    def __init__(self, folder, cleanup, **settings):
        self.postgres = cleanup.enter_context(running_postgres(durable=True))
        self.database_url, self.broker_url = new_database(self.postgres.url), cleanup.enter_context(running_redis())
        urls = {"database_url": self.database_url, "broker_url": self.broker_url}
        self._options = {"cwd": folder, "env": variables(admin_token=TOKEN, device="cpu", **urls, **settings)}
        self._folder, self._cleanup, self.port, self.workers, self._logs = folder, cleanup, free_port(), {}, {}
        self.extra = []  # the submissions that faults make
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = cleanup.enter_context(Client(self.url, TOKEN, patience=120))
        self.start_server()

    def _start(self, *command, **more):
        log = self._folder / f"{len(self._logs)}.log"
        options = self._options | {"env": self._options["env"] | more}
        with log.open("w") as file:
            process = self._cleanup.enter_context(running(command, stdout=file, stderr=file, **options))
        self._logs[process.pid] = log
        return process

    def logged(self):
        return "".join(log.read_text() for log in self._logs.values())

    def start_server(self):
        self.server = self._start(KERNELGATE, "serve", "--port", str(self.port))
        wait_for(lambda: is_listening(self.port), "the server")
        self.client.references()

    def start_worker(self, core=None):
        worker = self._start(*[] if core is None else ["taskset", "--cpu-list", str(core)], KERNELGATE, "worker")
        self.workers[worker.pid] = worker
        return worker

    def wait_for_workers(self):
        wait_for(lambda: {self._pid(one) for one in self.client.workers().workers} >= set(self.workers), "workers")

    def query(self, text, *values):
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(text, values or None)
            return cursor.fetchall() if cursor.description else None

    def count(self, condition):
        return self.query(f"SELECT count(*) FROM submissions WHERE {condition}")[0][0]

    @staticmethod
    def _pid(worker):
        return int(worker.name.rpartition(":")[2])

    def _stop_a_busy_worker(self):
        """Stopped where its log shows a job in hand that the database still counts as running."""

        def catch():
            for worker in self.workers.values():
                worker.send_signal(signal.SIGSTOP)
                job = re.findall(r"started submission=(\w+)", self._logs[worker.pid].read_text())[-1:]
                if job and self.count(f"id = '{job[0]}' AND status = 'running'"):
                    return worker, job[0]
                worker.send_signal(signal.SIGCONT)
            return None

        return wait_for(catch, "a busy worker")

    def kill_worker(self):
        self.workers.pop(self._stop_a_busy_worker()[0].pid).kill()
        self.start_worker()

    def freeze_worker(self):
        """Until another has done its job, so that it wakes up with a job that is no longer its own."""
        worker, job = self._stop_a_busy_worker()
        try:
            self.client.wait(job, timeout=120)
        finally:
            worker.send_signal(signal.SIGCONT)

    def kill_server(self):
        self.server.kill()
        self.server.wait()
        self.start_server()

    def wipe_redis(self):
        with redis.Redis.from_url(self.broker_url) as broker:
            broker.flushall()
            broker.client_kill_filter(_type="normal")

    def fill_a_disk(self):
        """A further worker gets a small disk of its own, which is full until that worker has said so."""
        (disk := self._folder / f"disk-{len(self._logs)}").mkdir()
        script = f'mount -t tmpfs -o size=64m disk "$TMPDIR" && exec {KERNELGATE} worker'
        worker = self._start("unshare", "--map-root-user", "--mount", "sh", "-c", script, TMPDIR=str(disk))

        def its_record():
            return [one for one in self.client.workers().workers if self._pid(one) == worker.pid]

        wait_for(its_record, "the further worker")
        filler = Path(f"/proc/{worker.pid}/root{disk}/filler")
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            while file.write(bytes(4096)):
                pass
        with self._others_stopped():
            self.extra.append(self.client.submit("tiny", code(f"# {worker.pid}\n{RIGHT}"), benchmark=False).id)
            assert "No space left" in wait_for(lambda: its_record()[0].trouble, "it to be unhealthy")
        assert self.client.wait(self.extra[-1], timeout=120).verdict == "passed"
        filler.unlink()
        wait_for(lambda: its_record()[0].trouble is None, "it to recover")
        worker.terminate()

    @contextlib.contextmanager
    def _others_stopped(self):
        for worker in self.workers.values():
            worker.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for worker in self.workers.values():
                worker.send_signal(signal.SIGCONT)

    def cancel_a_hanging_job(self):
        """Returns the seconds until its worker had let it go."""
        job = self.client.submit("tiny", code("import time\ndef kernel(x):\n    time.sleep(999)\n")).id
        self.extra.append(job)
        wait_for(lambda: getattr(self.client.submission(job).progress, "stage", "") == "checking", "it to hang")
        self.client.cancel(job)
        cancelled = time.monotonic()
        wait_for(lambda: re.search(rf"dropped: .*submission={job}", self.logged()), "its worker to be free")
        return time.monotonic() - cancelled

    def crash_postgres(self):
        self.postgres.stop(signal.SIGQUIT)
        self.postgres.start()


FAULTS = [Cluster.kill_worker, Cluster.wipe_redis, Cluster.freeze_worker, Cluster.kill_server, Cluster.crash_postgres]
FAULTS += [Cluster.fill_a_disk, Cluster.cancel_a_hanging_job]


def run_through_faults(folder, submissions, rounds, say=lambda line: None):
    """Each round brings each fault once. Returns counts, of which `problems` must all be 0."""
    with contextlib.ExitStack() as cleanup:
        cluster = Cluster(folder, cleanup, lease_seconds=4)
        cluster.query(AUDIT)
        for _ in range(2):
            cluster.start_worker()
        cluster.client.register("tiny", code(TINY))
        faults = FAULTS * rounds
        accepted, pool = [], cleanup.enter_context(ThreadPoolExecutor(1))
        uploader = cleanup.enter_context(Client(cluster.url, TOKEN, patience=120))

        def upload(numbers):
            for number in numbers:
                if number >= AHEAD:
                    uploader.wait(accepted[number - AHEAD], timeout=180)
                source = code(f"# {number}\n" + (WRONG if number % 2 else RIGHT), f"k{number}.py")
                accepted.append(uploader.submit("tiny", source, benchmark=False).id)

        for place, fault in enumerate(faults):
            cluster.wait_for_workers()
            done = cluster.count("status = 'done'")
            uploading = pool.submit(upload, range(*(submissions * at // len(faults) for at in (place, place + 1))))
            wait_for(lambda done=done: cluster.count("status = 'done'") > done, "work to go on")
            say(f"{fault.__name__.replace('_', ' ')} after {done} verdicts")
            if (seconds := fault(cluster)) is not None:
                say(f"its worker was free after {seconds:.1f} s")
            uploading.result()
        ended = cluster.client.wait_many(accepted, timeout=180)
        writes = dict(cluster.query("SELECT id, count(*) FROM report_writes GROUP BY id"))
        problems = {
            "not accepted": submissions - len(set(accepted)),
            "stored twice": cluster.count("true") - len({*accepted, *cluster.extra}),
            "without a result": sum(id not in writes for id in accepted),
            "with more than one result": sum(count > 1 for count in writes.values()),
            "with a wrong verdict": sum(one.verdict != ["passed", "failed"][n % 2] for n, one in enumerate(ended)),
        }
        late = cluster.logged().count("has gone to another worker") - rounds  # a cancelled job is dropped too
        return {"problems": problems, "run again": cluster.count("attempt > 1"), "dropped by a thawed worker": late}
