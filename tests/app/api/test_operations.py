"""Metrics, logs, readiness, live workers, and upgrading a database."""

import json
import logging
import subprocess
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import MetaData

from kernelgate.formats import archives
from kernelgate.model.records import WorkerRecord
from kernelgate_app import logs
from kernelgate_app.config import ServiceSettings
from kernelgate_app.store import leaderboards, references, users, workers
from kernelgate_app.store.database import make_engine
from kernelgate_app.store.models import now
from tests.support.desk import CPU, bearer, code, open_desk, report
from tests.support.servers import find_initdb, free_port, new_database, running_postgres
from tests.support.snippets import ROOT

pytestmark = pytest.mark.xdist_group("desk")


def announce(desk, hardware, for_s):
    record = WorkerRecord(name="host:1", hardware=hardware, environment=CPU, job=None, started_at=now())
    with desk.service.database.begin() as session:
        workers.announce(session, hardware, record, for_s)


def metrics(desk):
    samples = (
        one for family in text_string_to_metric_families(desk.http.get("/metrics").text) for one in family.samples
    )
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def test_a_submission_is_told_when_its_hardware_has_no_live_worker(desk, ref):
    announce(desk, "a100", 3600)
    announce(desk, "h100", -1)
    queued = desk.admin.submit(ref, code(), hardware="h100")
    assert queued.notice == "no worker on h100 is alive, so it waits for one; workers are alive on a100"
    fleet = desk.admin.workers()
    assert [worker.hardware for worker in fleet.workers] == queued.live_hardware == ["a100"]
    assert [(queue.hardware, queue.queued) for queue in fleet.queues] == [("h100", 1)]
    announce(desk, "h100", 3600)
    assert desk.admin.submission(queued.id).notice is None
    for hardware in ("a100", "h100"):
        announce(desk, hardware, -1)


def test_metrics_count_jobs_workers_and_requests(desk, ref):
    announce(desk, ref, 3600)
    for _ in range(2):
        desk.judged(desk.admin, ref, "failed", hardware=ref, duration_s=1.5)
    desk.admin.submit(ref, code(), hardware=ref)
    desk.admin.leaderboard(ref)
    found = metrics(desk)
    announce(desk, ref, -1)
    assert found["kernelgate_reports_total", ref, "failed"] == 2
    assert found["kernelgate_judging_seconds_total", ref, "failed"] == 3
    assert found["kernelgate_submissions", ref, "queued"] == found["kernelgate_workers", ref] == 1
    assert found["kernelgate_http_requests_total", "GET", "/api/v1/references/{name}/leaderboard", "200"] >= 1


@pytest.mark.slow
@pytest.mark.usefixtures("postgres")
def test_without_its_database_a_server_is_alive_and_not_ready(tmp_path):
    no_broker = f"redis://127.0.0.1:{free_port()}/0"
    with (
        running_postgres() as server,
        open_desk(tmp_path, database_url=new_database(server.url), broker_url=no_broker) as desk,
    ):
        assert desk.http.get("/readyz").json() == {"status": "ok", "broker": "down"}
        assert desk.admin.register("taken", code()).version == 1
        server.stop()
        statuses = [desk.http.get(path).status_code for path in ("/healthz", "/readyz", "/api/v1/references")]
        assert statuses == [200, 503, 503]
        server.start()
        assert desk.http.get("/readyz").status_code == 200


def test_a_log_line_is_one_line_with_the_submissions_id(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    for style in ("json", "text"):
        logs.configure(ServiceSettings(log_format=style), "worker")
        logging.getLogger("kernelgate_worker.work").info("judged", extra={"submission": "ab12", "reference": "a\nb"})
    as_json, as_text = capsys.readouterr().err.splitlines()
    assert json.loads(as_json).items() >= {"message": "judged", "submission": "ab12", "role": "worker"}.items()
    assert as_text.endswith(" worker: judged submission=ab12 reference=a b")


def first_release_database(settings, reports):
    engine, config, tables = make_engine(settings), Config(), MetaData()
    config.set_main_option("script_location", str(Path(ROOT, "migrations")))
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0001")
        tables.reflect(connection)

        def add(table, **row):
            return connection.execute(tables.tables[table].insert(), row).inserted_primary_key[0]

        user = add("users", name="early", role="submitter", created_at=now())
        add("tokens", user_id=user, digest=users.digest("old-token"), is_first=False, created_at=now())
        job = {"user_id": user, "digest": add("source_trees", digest="d", archive=archives.pack(code().files))}
        job |= {"attempt": 0, "losses": 0}
        reference = add("reference_versions", name="old", version=1, status="done", created_at=now(), **job)
        job |= {"reference_id": reference, "filename": "k.py", "benchmark": True}
        for id, made in reports.items():
            times = dict.fromkeys(("speedup", "speedup_low", "speedup_high"), made.speedup and made.speedup.value)
            result = {"verdict": made.verdict, "hardware": "cpu", "report": made.model_dump(mode="json"), **times}
            add("submissions", id=id, status="done", created_at=now(), finished_at=now(), **result, **job)
        add("submissions", id="f", status="queued", hardware_wanted="h100", created_at=now(), **job)
    engine.dispose()


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_database_of_the_first_release_upgrades_whole(request, tmp_path, kind):
    url = request.getfixturevalue("postgres_url") if kind == "postgresql" else None
    reports = {
        "a": report(speedup=(2, 2, 2)),
        "b": report(speedup=(3, 3, 3), equivalence={"structural": "holds"}),
        "c": report(speedup=(1, 1, 1)),
        "d": report(interpreted=True),
        "e": report("failed", log="kept"),
    }
    first_release_database(ServiceSettings(data_dir=tmp_path, database_url=url), reports)
    with open_desk(tmp_path, database_url=url) as desk:
        entries = desk.admin.leaderboard("old").entries
        assert [(e.submission_id, e.structural, e.interpreted) for e in entries] == [
            ("b", True, False),
            ("d", False, True),
        ]
        with desk.service.database() as session:
            records = leaderboards.record_history(session, references.resolve(session, "old"), "cpu")
        assert [entry.submission_id for entry in records] == ["a", "b"]
        assert desk.http.get("/api/v1/submissions/e", headers=bearer("old-token")).json()["report"]["log"] == "kept"
        assert (desk.admin.submission("f").hardware, desk.claim("h100").id) == ("h100", "f")


@pytest.mark.slow
def test_a_dump_restores_into_a_service_that_goes_on(tmp_path, postgres):
    original, restored, programs = new_database(postgres), new_database(postgres), Path(find_initdb()).resolve().parent
    with open_desk(tmp_path, database_url=original) as desk:
        desk.admin.register("kept", code())
        done, queued = desk.judged(desk.admin, "kept", speedup=(2, 2, 2)), desk.admin.submit("kept", code()).id
        subprocess.run([programs / "pg_dump", "--format=custom", f"--file={tmp_path}/dump", original], check=True)
    subprocess.run([programs / "pg_restore", f"--dbname={restored}", tmp_path / "dump"], check=True)
    with open_desk(tmp_path, database_url=restored) as desk:
        assert (desk.admin.leaderboard("kept").entries[0].submission_id, desk.claim().id) == (done, queued)
