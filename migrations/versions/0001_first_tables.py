"""Users, tokens, file trees, reference versions and submissions."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _created_at() -> sa.Column[Any]:
    return sa.Column("created_at", sa.DateTime(timezone=True), nullable=False)


def _job_columns() -> list[sa.Column[Any]]:
    return [
        sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"), nullable=False),
        sa.Column("digest", sa.String(64), sa.ForeignKey("source_trees.digest"), nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("hardware_wanted", sa.String(64)),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("losses", sa.Integer, nullable=False),
        sa.Column("lease_ends", sa.Double),
        sa.Column("progress", sa.JSON),
        _created_at(),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
    ]


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String(64), nullable=False, unique=True),
        sa.Column("role", sa.String(16), nullable=False),
        _created_at(),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"), nullable=False),
        sa.Column("digest", sa.String(64), nullable=False, unique=True),
        sa.Column("is_first", sa.Boolean, nullable=False),
        _created_at(),
    )
    op.create_table(
        "source_trees",
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("archive", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "reference_versions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String(64), nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        *_job_columns(),
        sa.Column("screening", sa.JSON),
        sa.UniqueConstraint("name", "version"),
        sa.Index("ix_reference_versions_queue", "status", "created_at"),
    )
    op.create_table(
        "submissions",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("reference_id", sa.Integer, sa.ForeignKey("reference_versions.id"), nullable=False),
        sa.Column("filename", sa.String(200), nullable=False),
        sa.Column("entry", sa.String(200)),
        sa.Column("benchmark", sa.Boolean, nullable=False),
        *_job_columns(),
        sa.Column("verdict", sa.String(16)),
        sa.Column("hardware", sa.String(64)),
        sa.Column("bitwise", sa.Boolean),
        sa.Column("speedup", sa.Double),
        sa.Column("speedup_low", sa.Double),
        sa.Column("speedup_high", sa.Double),
        sa.Column("report", sa.JSON),
        sa.Index("ix_submissions_queue", "status", "created_at"),
        sa.Index("ix_submissions_recent", "created_at"),
        sa.Index("ix_submissions_board", "reference_id", "verdict", "hardware", "speedup"),
    )
