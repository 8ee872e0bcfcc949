"""The service's speed on PostgreSQL and Redis, all on this machine's loopback.

python -m benchmarks.service [accept] [read] [waiting] [latency] [workers] [--rows N ...]
"""

import argparse
import asyncio
import contextlib
import os
import secrets
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import stored_rows
from kernelgate import Client
from tests.support.desk import code
from tests.support.faults import TINY, Cluster
from tests.support.servers import TOKEN, serving
from tests.support.snippets import CORPUS, EXAMPLES, RIGHT

UNLIMITED = {"max_per_minute": 10**7, "max_queued": 10**6}
UPLOADS, UPLOADERS, READS, WAITERS, VERDICTS = 2000, 8, 100, 200, 20
DENSE_RELU = CORPUS / "conduct" / "dense_relu"
READ = {
    "leaderboard": "references/r0/leaderboard",
    "leaderboard, every entry": "references/r0/leaderboard?every=true",
    "list": "submissions",
    "list, a page halfway": "submissions?cursor={halfway}",
    "list of a reference": "submissions?reference=r7",
    "list of a user": "submissions?user=u7",
    "list of a rare verdict": "submissions?verdict=error",
    "list by user, reference and verdict": "submissions?user=u7&reference=r0&verdict=failed",
}


class Wire:
    """One connection. It is bare HTTP, because a client library would take the server's share of the cores."""

    async def open(self, port: int, token: str = TOKEN) -> "Wire":
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", port)
        self._token = token
        return self

    async def ask(self, path: str, body: bytes = b"", headers: str = "") -> None:
        head = f"{'POST' if body else 'GET'} /api/v1/{path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
        self._writer.write(f"{head}Authorization: Bearer {self._token}\r\n{headers}\r\n".encode() + body)
        answer = await self._reader.readuntil(b"\r\n\r\n")
        content = await self._reader.readexactly(int(answer.lower().partition(b"content-length:")[2].split()[0]))
        if not answer.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{path} got {content!r}")

    async def upload(self, kernel: bytes) -> None:
        """Each has new content and an idempotency key, as the client's do."""
        key, part = secrets.token_hex(16), '--b\r\nContent-Disposition: form-data; name="'
        form = f'{part}reference"\r\n\r\ntiny\r\n{part}file"; filename="k.py"\r\n\r\n# {key}\n'
        headers = f"Content-Type: multipart/form-data; boundary=b\r\nIdempotency-Key: {key}\r\n"
        await self.ask("submissions", form.encode() + kernel + b"\r\n--b--\r\n", headers)


@contextlib.contextmanager
def cluster() -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        made = Cluster(Path(folder), cleanup, **UNLIMITED)
        made.client.register("tiny", code(TINY))
        yield made


def spread(seconds: list[float]) -> str:
    median, p95 = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
    return f"median {1000 * median:5.1f} ms, p95 {1000 * p95:5.1f} ms"


async def time_reads(port: int, path: str, token: str = TOKEN, count: int = READS) -> list[float]:
    wire, seconds = await Wire().open(port, token), []
    for _ in range(count + 5):
        started = time.perf_counter()
        await wire.ask(path)
        seconds.append(time.perf_counter() - started)
    return seconds[5:]


def accept(_: argparse.Namespace) -> None:
    kernel = (EXAMPLES / "rms_norm" / "triton_fused.py").read_bytes()

    async def upload(port: int, token: str) -> None:
        wire = await Wire().open(port, token)
        for _ in range(UPLOADS // UPLOADERS):
            await wire.upload(kernel)

    async def together(port: int, tokens: list[str]) -> None:
        await asyncio.gather(*(upload(port, token) for token in tokens))

    with cluster() as running:
        several = [running.client.create_token(f"u{number}").token for number in range(UPLOADERS)]
        for name, tokens in {"one user": [TOKEN] * UPLOADERS, f"{UPLOADERS} users": several}.items():
            before, started = running.count("true"), time.perf_counter()
            asyncio.run(together(running.port, tokens))
            seconds = time.perf_counter() - started
            print(f"accepted one by one from {name}: {(running.count('true') - before) / seconds:.0f} a second")
        files, started = [code(f"# {n}\n{kernel.decode()}") for n in range(UPLOADS)], time.perf_counter()
        stored = running.client.submit_many("tiny", files)
        print(f"accepted in batches: {len(stored) / (time.perf_counter() - started):.0f} a second")


def read(arguments: argparse.Namespace) -> None:
    with cluster() as running:
        token = running.client.create_token("reader").token
        for rows in arguments.rows:
            stored_rows.fill(running.database_url, rows)
            ((halfway,),) = running.query("SELECT id FROM submissions ORDER BY created_at OFFSET %s LIMIT 1", rows // 2)
            print(f"with {running.count('true'):,} submissions stored")
            for name, path in READ.items():
                print(
                    f"  {name:<38}{spread(asyncio.run(time_reads(running.port, path.format(halfway=halfway), token)))}"
                )


def waiting(_: argparse.Namespace) -> None:
    async def measure(running: Cluster, ids: list[str]) -> list[float]:
        wires = [await Wire().open(running.port) for _ in ids]
        asking = [asyncio.create_task(w.ask(f"submissions/{id}?wait=600")) for w, id in zip(wires, ids, strict=True)]
        await asyncio.sleep(3 if ids else 0)
        seconds = await time_reads(running.port, "submissions", count=3 * READS)
        if any(task.done() for task in asking):
            raise RuntimeError("a client stopped waiting")
        return seconds

    with cluster() as running:
        ids = [record.id for record in running.client.submit_many("tiny", [code()] * WAITERS, hardware="absent")]
        for waited in ([], ids):
            print(f"a list while {len(waited):>3} clients wait: {spread(asyncio.run(measure(running, waited)))}")


def _overhead(client: Client) -> str:
    seconds = []
    for number in range(VERDICTS + 3):
        time.sleep(0.05 + number % 7 / 100)  # the worker is asleep again, at no fixed phase of its polling
        started = time.perf_counter()
        record = client.wait(client.submit("tiny", code(RIGHT), benchmark=False).id, timeout=120)
        seconds.append(time.perf_counter() - started - record.report.duration_s)
    return spread(seconds[3:])


def latency(_: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder, serving(folder, device="cpu") as service:
        service.client.register("tiny", code(TINY))
        print(f"upload to verdict, less the judge's time, embedded: {_overhead(service.client)}")
    with cluster() as running:
        running.start_worker()
        print(f"upload to verdict, less the judge's time, cluster:  {_overhead(running.client)}")


def workers(_: argparse.Namespace) -> None:
    def rate(client: Client, count: int) -> float:
        started = time.perf_counter()
        queued = client.submit_many("dense", [DENSE_RELU / "ok_same_as_reference.py"] * count, benchmark=False)
        if {record.verdict for record in client.wait_many([one.id for one in queued], timeout=400)} != {"passed"}:
            raise RuntimeError("a right kernel did not pass")
        return count / (time.perf_counter() - started)

    with cluster() as running:
        running.client.register("dense", DENSE_RELU / "reference.py")
        rates = []
        for count, core in enumerate(sorted(os.sched_getaffinity(0))[:2], 1):
            running.start_worker(core)
            running.wait_for_workers()
            rate(running.client, 4 * count)  # each works out the reference's cases once
            rates.append(rate(running.client, VERDICTS * count))
            print(f"{count} pinned: {rates[-1]:.2f} untimed verdicts a second")
        print(f"ratio {rates[1] / rates[0]:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (accept, read, waiting, latency, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    for name in arguments.parts or parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
