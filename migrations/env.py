"""Alembic's entry point. Servers and workers run it at start, on a connection of their own."""

from alembic import context

import kernelgate_app.github.tables  # noqa: F401 (they join the metadata)
from kernelgate_app.store.models import Base

# Batch mode lets a migration alter a table on SQLite too.
context.configure(
    connection=context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
