"""Suites, their problems, and runs with their kernels."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "suites",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String(64), nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("adjusted", sa.Integer, nullable=False),
        sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("name", "version"),
    )
    op.create_table(
        "suite_problems",
        sa.Column("suite_id", sa.Integer, sa.ForeignKey("suites.id"), primary_key=True),
        sa.Column("place", sa.Integer, primary_key=True),
        sa.Column("name", sa.String(200), nullable=False),
        sa.Column("alias", sa.String(200)),
        sa.Column("reference_id", sa.Integer, sa.ForeignKey("reference_versions.id"), nullable=False),
    )
    op.create_index("ix_suite_problems_reference", "suite_problems", ["reference_id"])
    op.create_table(
        "runs",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("fingerprint", sa.String(64), nullable=False),
        sa.Column("suite_id", sa.Integer, sa.ForeignKey("suites.id"), nullable=False),
        sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"), nullable=False),
        sa.Column("label", sa.String(100), nullable=False),
        sa.Column("hardware", sa.String(64), nullable=False),
        sa.Column("entry", sa.String(200)),
        sa.Column("benchmark", sa.Boolean, nullable=False),
        sa.Column("timeout", sa.Double),
        sa.Column("private", sa.Boolean, nullable=False),
        sa.Column("kernels", sa.Integer, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("score", sa.JSON),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.UniqueConstraint("fingerprint"),
    )
    op.create_index("ix_runs_board", "runs", ["suite_id", "hardware"])
    op.create_table(
        "run_kernels",
        sa.Column("run_id", sa.String(32), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("place", sa.Integer, nullable=False),
        sa.Column("filename", sa.String(200), nullable=False),
        sa.Column("digest", sa.String(64)),
        sa.Column("submission_id", sa.String(32), sa.ForeignKey("submissions.id")),
    )
    op.create_index("ix_run_kernels_submission", "run_kernels", ["submission_id"])
