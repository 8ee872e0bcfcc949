"""Rulings with their history, withdrawn references, cancelled runs, sick workers and closed pull requests."""

import hashlib
import io
import zipfile
from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def _hash_contents() -> None:
    op.add_column("source_trees", sa.Column("contents", sa.String(64)))
    connection = op.get_bind()
    for digest in connection.scalars(sa.text("SELECT digest FROM source_trees")).all():
        stored = connection.scalar(sa.text("SELECT archive FROM source_trees WHERE digest = :d"), {"d": digest})
        with zipfile.ZipFile(io.BytesIO(stored)) as archive:
            hashes = sorted(hashlib.sha256(archive.read(name)).digest() for name in archive.namelist())
        values = {"d": digest, "contents": hashlib.sha256(b"".join(hashes)).hexdigest()}
        connection.execute(sa.text("UPDATE source_trees SET contents = :contents WHERE digest = :d"), values)
    op.create_index("ix_source_trees_of_contents", "source_trees", ["contents"])


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    op.add_column("reference_versions", sa.Column("withdrawn_at", time))
    op.add_column("submissions", sa.Column("by_name", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("runs", sa.Column("cancelled_at", time))
    op.add_column("workers", sa.Column("trouble", sa.String(500)))
    op.add_column("github_pulls", sa.Column("closed_at", time))
    op.create_index("ix_submissions_of_files", "submissions", ["digest"])
    _hash_contents()
    rulings = op.create_table(
        "rulings",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("reference_name", sa.String(64), nullable=False),
        sa.Column("contents", sa.String(64), nullable=False),
        sa.Column("owner_id", sa.Integer, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("by", sa.String(64), nullable=False),
        sa.Column("at", time, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_rulings"),
        sa.ForeignKeyConstraint(["owner_id"], ["users.id"], name="fk_rulings_owner_id"),
    )
    op.create_index("ix_rulings_of_files", "rulings", ["contents"])
    standing = sa.text(
        "SELECT r.name, t.contents, s.user_id, s.disqualification FROM submissions s "
        "JOIN source_trees t ON t.digest = s.digest "
        "JOIN reference_versions r ON r.id = s.reference_id WHERE s.disqualification IS NOT NULL"
    ).columns(disqualification=sa.JSON)
    rows = [
        {"reference_name": name, "contents": contents, "owner_id": owner}
        | ruling
        | {"at": datetime.fromisoformat(ruling["at"])}
        for name, contents, owner, ruling in op.get_bind().execute(standing)
    ]
    op.bulk_insert(rulings, sorted(rows, key=lambda row: row["at"]))
