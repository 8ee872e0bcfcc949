"""The GitHub App's pull requests, deliveries, runs and outbox."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]


def _pull_id() -> sa.Column[Any]:
    return sa.Column("pull_id", sa.Integer, sa.ForeignKey("github_pulls.id"), nullable=False)


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    op.create_table(
        "github_pulls",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required(repository_id=sa.BigInteger, number=sa.Integer, repository=sa.String(200)),
        *_required(installation_id=sa.BigInteger, attempt=sa.Integer, failures=sa.Integer),
        *_optional(due_at=sa.Double, lease_ends=sa.Double, paused_until=sa.Double),
        *_optional(head_sha=sa.String(64), head_since=time, approved_sha=sa.String(64)),
        sa.UniqueConstraint("repository_id", "number"),
    )
    op.create_index("ix_github_pulls_due", "github_pulls", ["due_at"])
    op.create_index("ix_github_pulls_leased", "github_pulls", ["lease_ends"])
    op.create_index("ix_github_pulls_paused", "github_pulls", ["installation_id", "paused_until"])
    op.create_table(
        "github_deliveries",
        sa.Column("id", sa.String(100), primary_key=True),
        _pull_id(),
        *_required(event=sa.JSON, handled=sa.Boolean, received_at=time),
    )
    op.create_index("ix_github_deliveries_pull", "github_deliveries", ["pull_id", "handled"])
    op.create_index("ix_github_deliveries_age", "github_deliveries", ["received_at"])
    op.create_table(
        "github_runs",
        sa.Column("id", sa.Integer, primary_key=True),
        _pull_id(),
        *_required(key=sa.String(32), head_sha=sa.String(64), base_branch=sa.Text, check_name=sa.Text),
        *_required(may_run=sa.Boolean, state=sa.String(16), created_at=time),
        *_optional(pending=sa.JSON, outcome=sa.JSON),
        sa.UniqueConstraint("key"),
    )
    op.create_index("ix_github_runs_pull", "github_runs", ["pull_id"])
    op.create_index("ix_github_runs_commit", "github_runs", ["head_sha"])
    op.create_table(
        "github_outbox",
        sa.Column("id", sa.Integer, primary_key=True),
        _pull_id(),
        *_required(subject=sa.String(32), document=sa.JSON, may_create=sa.Boolean, failures=sa.Integer),
        *_optional(send_at=sa.Double, confirm_at=sa.Double, remote_id=sa.BigInteger, error=sa.Text),
        sa.UniqueConstraint("pull_id", "subject"),
    )
