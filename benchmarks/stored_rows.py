"""Made-up submissions, written straight into PostgreSQL, for measuring reads.

1,000 users and 100 references. Half of the rows are for r0, and four fifths of all for one hardware.
"""

from sqlalchemy import select, text

from kernelgate_app.config import ServiceSettings
from kernelgate_app.store import standings
from kernelgate_app.store.database import open_database
from kernelgate_app.store.models import Submission
from tests.support.desk import report

_USERS = """
INSERT INTO users (id, name, role, created_at)
SELECT 1000 + n, 'u' || n, 'submitter', now() FROM generate_series(0, 999) n ON CONFLICT DO NOTHING
"""
_REFERENCES = """
INSERT INTO reference_versions (id, name, version, digest, user_id, status, attempt, losses, created_at)
SELECT 1000 + n, 'r' || n, 1, (SELECT min(digest) FROM source_trees), 1000, 'done', 1, 0, now()
FROM generate_series(0, 99) n ON CONFLICT DO NOTHING
"""
_SUBMISSIONS = """
INSERT INTO submissions (id, reference_id, user_id, sender_id, digest, filename, benchmark, status, attempt, losses,
    created_at, finished_at, verdict, hardware, bitwise, speedup, speedup_low, speedup_high, report)
SELECT left(md5(n::text), 16), reference, owner, owner, (SELECT min(digest) FROM source_trees), 'k' || n || '.py',
    true, 'done', 1, 0, time, time, verdict, hardware, false, speedup, 0.97 * speedup, 1.03 * speedup,
    CAST(:report AS json)
FROM (
    SELECT *, CASE WHEN verdict = 'passed' AND random() < 0.8 THEN exp(2 * random()) END AS speedup FROM (
        SELECT n, timestamptz '2025-01-01' + n * interval '9 seconds' AS time, 1000 + floor(1000 * random()) AS owner,
            1000 + CASE WHEN random() < 0.5 THEN 0 ELSE floor(100 * random()) END AS reference,
            CASE WHEN random() < 0.8 THEN 'h100' ELSE 'a100' END AS hardware,
            CASE WHEN random() < 0.001 THEN 'error' WHEN random() < 0.6 THEN 'passed' ELSE 'failed' END AS verdict
        FROM generate_series((SELECT count(*) + 1 FROM submissions), :rows) n
    ) AS chosen
) AS timed
"""


def fill(database_url: str, rows: int) -> None:
    """Up to this many in all."""
    database = open_database(ServiceSettings(database_url=database_url))
    with database.begin() as session:
        # Loading is several times quicker without the indexes and the checks of foreign keys.
        session.execute(text("SET LOCAL session_replication_role = replica"))
        for index in Submission.__table__.indexes:
            index.drop(session.connection())
        for statement in (_USERS, _REFERENCES, _SUBMISSIONS):
            session.execute(text(statement), {"rows": rows, "report": report().model_dump_json()})
        for index in Submission.__table__.indexes:
            index.create(session.connection())
        session.execute(text("ANALYZE submissions"))
        for board in session.execute(select(Submission.reference_id, Submission.hardware).distinct()).all():
            standings.rebuild(session, *board)
    engine = database.kw["bind"]
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text("VACUUM ANALYZE"))  # as autovacuum would have by then
        connection.execute(text("CHECKPOINT"))
    engine.dispose()
