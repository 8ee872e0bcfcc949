"""The tables and the queue in them, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, text
from sqlalchemy.orm import Session

from kernelgate.formats import archives
from kernelgate.formats.source import Source
from kernelgate.judge.options import Options
from kernelgate.model.errors import UsageError
from kernelgate.model.report import Report, Screening
from kernelgate_app.broker import Waker
from kernelgate_app.config import ServiceSettings
from kernelgate_app.store import jobs, references, results, rulings, sources, submissions, users
from kernelgate_app.store.database import make_engine, migrate, open_database
from kernelgate_app.store.models import Base, SourceTree, Submission, now
from kernelgate_app.sweeper import sweep
from tests.support.snippets import ROOT

pytestmark = pytest.mark.xdist_group("store")
EXPIRED, HELD = -1, 3600


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
    return ServiceSettings(data_dir=tmp_path, database_url=url, max_attempts=2)


@pytest.fixture
def database(settings):
    database = open_database(settings)
    with database.begin() as session:
        users.set_first_token(session, "first")
    yield database
    database.kw["bind"].dispose()


@pytest.fixture
def swept(database, settings):
    waker = Waker(settings)
    yield lambda: sweep(database, waker, settings)
    waker.close()


def register(database, content):
    with database.begin() as session:
        source = Source.from_bytes("r.py", content.encode()).as_reference()
        return references.register(session, users.authenticate_all(session, ["first"])[0], "name", source)[0]


def claim(database, lease_s=HELD):
    with database.begin() as session:
        return jobs.claim(session, "cpu", lease_s)


def queue(database, count=1):
    reference, source = register(database, "x"), Source.from_bytes("k.py", b"y")
    screening = claim(database)
    with database.begin() as session:
        results.store_screening(session, screening, Screening(usable=True))
        user = users.authenticate_all(session, ["first"])[0]
        return [submissions.add(session, user, reference, source, Options(), None).id for _ in range(count)]


def store(database, held, verdict):
    with database.begin() as session:
        return results.store_report(session, held, Report(verdict=verdict, reference="r", submission="s", seed=0))


def stored_report(database, submission_id):
    with database() as session:
        return session.get_one(Submission, submission_id).report


def test_the_migrations_make_what_the_models_describe(database):
    with database() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Base.metadata) == []


def test_a_database_from_a_newer_release_is_refused(database, settings):
    with database.begin() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UsageError, match="newer kernelgate"):
        open_database(settings)


def test_a_disqualification_from_revision_0004_becomes_a_ruling(settings):
    engine, config, at = make_engine(settings), Config(), "2026-01-02T03:04:05Z"
    config.set_main_option("script_location", str(ROOT / "migrations"))
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0004")
        tables = MetaData()
        tables.reflect(connection)
        job = {"status": "done", "attempt": 1, "losses": 0, "created_at": now(), "digest": "d", "user_id": 1}
        entry = {"id": "a", "reference_id": 1, "sender_id": 1, "filename": "k.py", "benchmark": True}
        for name, row in {
            "users": {"id": 1, "name": "alice", "role": "submitter", "created_at": now()},
            "source_trees": {"digest": "d", "archive": archives.pack({"k.py": b"x = 1"})},
            "reference_versions": job | {"id": 1, "name": "r", "version": 1},
            "submissions": job | entry | {"disqualification": {"reason": "it caches", "by": "host", "at": at}},
        }.items():
            connection.execute(tables.tables[name].insert().values(row))
    migrate(engine)
    with Session(engine) as session:
        (ruling,) = rulings.history(session, session.get(Submission, "a"))
        renamed = sources.save(session, Source("other.py", {"other.py": b"x = 1"}))
        assert session.get(SourceTree, renamed).contents == session.get(SourceTree, "d").contents
    engine.dispose()
    assert ruling.model_dump(mode="json") == {"reason": "it caches", "by": "host", "at": at}


def test_a_job_that_keeps_meeting_our_faults_has_three_attempts(database):
    queue(database)
    for is_tried_again in (True, True, False):
        held = claim(database)
        with database.begin() as session:
            assert results.try_again(session, held, 3) == is_tried_again


def test_jobs_are_claimed_oldest_first(database):
    ids = queue(database, 3)
    assert [claim(database).id for _ in ids] == ids
    assert claim(database) is None


def test_racing_workers_claim_each_job_once(database):
    ids = queue(database, 40)
    with ThreadPoolExecutor(8) as pool:
        batches = pool.map(lambda _: [held.id for held in iter(lambda: claim(database), None)], range(8))
    assert sorted(taken for batch in batches for taken in batch) == sorted(ids)


def test_racing_registrations_get_versions_of_their_own(database):
    with ThreadPoolExecutor(6) as pool:
        versions = pool.map(lambda n: register(database, f"x = {n}").version, range(6))
    assert sorted(versions) == [1, 2, 3, 4, 5, 6]


def test_a_renewed_lease_is_left_alone(database, swept):
    queue(database)
    held = claim(database, EXPIRED)
    with database.begin() as session:
        assert jobs.renew(session, held, HELD, None)
    swept()
    assert claim(database) is None


def test_only_the_latest_claim_writes_the_result_and_only_once(database, swept):
    (submission_id,) = queue(database)
    frozen = claim(database, EXPIRED)
    swept()
    successor = claim(database)
    with database.begin() as session:
        assert not jobs.renew(session, frozen, HELD, None)
    stored = [
        store(database, frozen, "passed"),
        store(database, successor, "failed"),
        store(database, successor, "passed"),
    ]
    assert stored == [False, True, False]
    assert stored_report(database, submission_id)["verdict"] == "failed"


def test_a_job_that_keeps_losing_its_worker_ends_as_the_services_error(database, swept):
    (submission_id,) = queue(database)
    for _ in range(2):
        claim(database, EXPIRED)
        swept()
    report = stored_report(database, submission_id)
    assert (report["verdict"], report["at_fault"], claim(database)) == ("error", "service", None)


def test_handing_a_job_back_is_not_held_against_it(database, swept):
    (submission_id,) = queue(database)
    for _ in range(3):
        held = claim(database)
        with database.begin() as session:
            jobs.requeue(session, held)
    claim(database, EXPIRED)
    swept()
    assert claim(database).id == submission_id


def test_changing_the_admin_token_retires_the_old_one_only(database):
    with database.begin() as session:
        made = users.create_token(session, users.authenticate_all(session, ["first"])[0], None, None).token
        users.set_first_token(session, "second")
        assert [*map(bool, users.authenticate_all(session, ["first", "second", made]))] == [False, True, True]
