"""The same code on PostgreSQL and Redis, with the worker as a process of its own."""

import pytest
import redis

from tests.support.faults import run_through_faults
from tests.support.servers import KERNELGATE, running, serving
from tests.support.snippets import DOUBLE, RIGHT, WRONG, triton_double


@pytest.mark.slow
def test_the_round_trip(tmp_path, write, postgres_url, redis_url):
    triton = triton_double(["tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, mask=live), mask=live)"])
    sources = {"triton.py": triton, "wrong.py": WRONG, "right.py": RIGHT, "odd.py": "raise ValueError('\\0')"}
    (servers := tmp_path / "server").mkdir()
    (workers := tmp_path / "worker").mkdir()
    with serving(servers, database_url=postgres_url, broker_url=redis_url) as service:
        service.client.register("double", write("reference.py", DOUBLE))
        queued = [service.client.submit("double", write(name, source)) for name, source in sources.items()]
        with redis.Redis.from_url(redis_url) as broker:
            broker.flushall()  # the rows are the truth, and the sweeper sends the wake-ups again
        with running(
            [KERNELGATE, "worker"], cwd=workers, env=service.environment | {"KERNELGATE_HARDWARE": "rack-7"}
        ) as worker:
            reports = [service.client.wait(record.id, timeout=180).report for record in queued]
        board = service.client.leaderboard("double")
        assert "rack-7" in service.http.get("/references/double").text
    assert worker.returncode == 0
    assert [report.verdict for report in reports] == ["passed", "failed", "passed", "failed"]
    assert reports[1].findings[0].case.point == {"n": 1}
    assert board.hardware == "rack-7"
    assert [(entry.rank, entry.filename) for entry in board.entries] == [(1, "right.py"), (None, "triton.py")]
    assert [*servers.iterdir(), *workers.iterdir()] == []  # they share no disk, and need none


@pytest.mark.slow
@pytest.mark.usefixtures("postgres", "redis_url")  # for their skips
def test_every_submission_has_one_result_through_each_kind_of_fault(tmp_path):
    counts = run_through_faults(tmp_path, submissions=50, rounds=1)
    assert set(counts["problems"].values()) == {0}, counts
    assert counts["run again"] >= 1
