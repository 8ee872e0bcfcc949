"""The optional uses that a submission must get right, and whether the others are tried."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("submissions", sa.Column("required_uses", sa.String(200)))
    op.add_column("submissions", sa.Column("try_uses", sa.Boolean, nullable=False, server_default=sa.true()))
