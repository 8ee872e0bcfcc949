"""Limits, revocable tokens, job options, the fair queue, kept leaderboards, receipts, totals and live workers."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _key_to(name: str, target: str) -> sa.Column[Any]:
    return sa.Column(name, sa.Integer, sa.ForeignKey(target), primary_key=True)


def _hardware_key() -> sa.Column[Any]:
    return sa.Column("hardware", sa.String(64), primary_key=True)


def _submission_id() -> sa.Column[Any]:
    return sa.Column("submission_id", sa.String(32), sa.ForeignKey("submissions.id"), nullable=False)


def upgrade() -> None:
    op.add_column("users", sa.Column("paid_until", sa.Double, nullable=False, server_default="0"))
    op.add_column("users", sa.Column("unfinished_bound", sa.Integer, nullable=False, server_default="0"))
    op.add_column("tokens", sa.Column("label", sa.String(100), nullable=False, server_default=""))
    op.add_column("tokens", sa.Column("revoked_at", sa.DateTime(timezone=True)))
    op.add_column("reference_versions", sa.Column("unlisted_as", sa.String(200)))
    _widen_submissions()
    _create_tables()
    _fill_tables()


def _widen_submissions() -> None:
    op.drop_index("ix_submissions_board", "submissions")
    for column in (
        sa.Column("private", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("compiled_baseline", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("equivalence", sa.String(16)),
        sa.Column("timeout", sa.Double),
        sa.Column("rival_digest", sa.String(64)),
        sa.Column("rival_name", sa.String(200)),
        sa.Column("rival_entry", sa.String(200)),
        sa.Column("sender_id", sa.Integer),
        sa.Column("rejudge_of", sa.String(32)),
        sa.Column("disqualification", sa.JSON),
        sa.Column("structural", sa.Boolean),
        sa.Column("interpreted", sa.Boolean),
    ):
        op.add_column("submissions", column)
    if op.get_bind().dialect.name == "sqlite":
        structural = "json_extract(report, '$.equivalence.structural') = 'holds'"
        interpreted = "json_extract(report, '$.environment.triton_interpreted')"
    else:
        structural = "report -> 'equivalence' ->> 'structural' = 'holds'"
        interpreted = "report -> 'environment' ->> 'triton_interpreted' = 'true'"
    op.execute(
        "UPDATE submissions SET sender_id = user_id, hardware = COALESCE(hardware, hardware_wanted), "
        f"structural = {structural}, interpreted = {interpreted}"
    )
    with op.batch_alter_table("submissions") as table:
        table.alter_column("sender_id", existing_type=sa.Integer, nullable=False)
        table.create_foreign_key("fk_submissions_sender_id", "users", ["sender_id"], ["id"])
        table.create_foreign_key("fk_submissions_rival_digest", "source_trees", ["rival_digest"], ["digest"])
        table.create_foreign_key("fk_submissions_rejudge_of", "submissions", ["rejudge_of"], ["id"])
    for name, columns in {
        "board": ["reference_id", "verdict", "hardware", "speedup", "created_at"],
        "of_user": ["user_id", "created_at"],
        "of_reference": ["reference_id", "created_at"],
        "of_verdict": ["verdict", "created_at"],
        "of_hardware": ["hardware", "created_at"],
        "rejudged": ["rejudge_of", "reference_id"],
    }.items():
        op.create_index(f"ix_submissions_{name}", "submissions", columns)


def _create_tables() -> None:
    op.create_table(
        "page_sessions",
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("token_id", sa.Integer, sa.ForeignKey("tokens.id", ondelete="CASCADE"), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "bests",
        _key_to("reference_id", "reference_versions.id"),
        _hardware_key(),
        _key_to("user_id", "users.id"),
        sa.Column("timed", sa.Boolean, primary_key=True),
        _submission_id(),
        sa.Column("score", sa.Double, nullable=False),
    )
    op.create_table(
        "milestones",
        _key_to("reference_id", "reference_versions.id"),
        _hardware_key(),
        sa.Column("speedup", sa.Double, primary_key=True),
        _submission_id(),
    )
    op.create_table(
        "turns", _hardware_key(), _key_to("user_id", "users.id"), sa.Column("number", sa.BigInteger, nullable=False)
    )
    op.create_table(
        "receipts",
        _key_to("user_id", "users.id"),
        sa.Column("key", sa.String(200), primary_key=True),
        sa.Column("fingerprint", sa.String(64), nullable=False),
        sa.Column("submission_ids", sa.JSON, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Index("ix_receipts_age", "created_at"),
    )
    op.create_table(
        "totals",
        _hardware_key(),
        sa.Column("verdict", sa.String(16), primary_key=True),
        sa.Column("reports", sa.BigInteger, nullable=False),
        sa.Column("judging_s", sa.Double, nullable=False),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("name", sa.String(200), nullable=False),
        sa.Column("hardware", sa.String(64), nullable=False),
        sa.Column("environment", sa.JSON, nullable=False),
        sa.Column("job", sa.String(80)),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("alive_until", sa.Double, nullable=False),
    )


def _fill_tables() -> None:
    op.execute("""
        UPDATE users SET unfinished_bound =
            (SELECT COUNT(*) FROM submissions WHERE user_id = users.id AND status IN ('queued', 'running'))
    """)
    op.execute("""
        INSERT INTO bests (reference_id, hardware, user_id, timed, submission_id, score)
        SELECT reference_id, hardware, user_id, timed, id, score FROM (
            SELECT *, ROW_NUMBER() OVER (
                PARTITION BY reference_id, hardware, user_id, timed ORDER BY score DESC, finished_at
            ) AS place FROM (
                SELECT reference_id, hardware, user_id, id, finished_at, speedup IS NOT NULL AS timed,
                    COALESCE(speedup, CASE WHEN interpreted THEN 1 ELSE 0 END) AS score
                FROM submissions WHERE verdict = 'passed' AND hardware IS NOT NULL
            ) AS scored
        ) AS placed WHERE place = 1
    """)
    op.execute("""
        INSERT INTO milestones (reference_id, hardware, speedup, submission_id)
        SELECT reference_id, hardware, speedup, id FROM (
            SELECT reference_id, hardware, speedup, id, MAX(speedup) OVER (
                PARTITION BY reference_id, hardware ORDER BY finished_at, id
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS to_beat FROM submissions WHERE verdict = 'passed' AND hardware IS NOT NULL AND speedup IS NOT NULL
        ) AS timed WHERE to_beat IS NULL OR speedup > to_beat
    """)
