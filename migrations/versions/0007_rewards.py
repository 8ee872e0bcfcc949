"""Trainers' samples, and whether a submission has a kernel of its own."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for name in ("quick", "is_evaluation"):
        op.add_column("submissions", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("submissions", sa.Column("own_kernel", sa.Boolean))
    op.execute("UPDATE runs SET score = NULL")  # it is worked out again from the run's kernels, with the new figures
