"""Opening SQLite or PostgreSQL, and bringing its tables up to date."""

import contextlib
import functools
import shutil
import sqlite3
import time
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import (
    URL,
    ColumnElement,
    Double,
    Engine,
    Executable,
    create_engine,
    event,
    func,
    literal_column,
    make_url,
    select,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, DisconnectionError, OperationalError
from sqlalchemy.orm import Session, sessionmaker

from kernelgate.model.errors import UsageError
from kernelgate_app.config import DATABASE_FILE, ServiceSettings
from kernelgate_app.errors import RefusedError
from kernelgate_app.store.models import Base, User

Database = sessionmaker[Session]
CHANGES_CHANNEL = "kernelgate_changes"
_MIGRATION_LOCK = 0x6B67617465
_BUSY_TIMEOUT_S = 30
_LONGEST_STALL_S = 120.0
_TRUSTED_IDLE_S = 0.1
_SQLITE_CLOCK = literal_column("((julianday('now') - 2440587.5) * 86400.0)", Double)
_POSTGRES_CLOCK = literal_column("CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS double precision)", Double)


def make_engine(settings: ServiceSettings, longest_stall_s: float = _LONGEST_STALL_S) -> Engine:
    """PostgreSQL ends a transaction that stalls for longer, so that a frozen process holds no lock for good."""
    try:
        given = settings.database_url
        url = make_url(given) if given else URL.create("sqlite", database=str(settings.folder() / DATABASE_FILE))
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return _postgres_engine(url, longest_stall_s)
    if url.get_backend_name() != "sqlite":
        raise UsageError(
            "KERNELGATE_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/NAME or sqlite:///PATH"
        )
    if sqlite3.sqlite_version_info < (3, 35):  # which brought RETURNING
        raise UsageError(f"this Python has SQLite {sqlite3.sqlite_version}; use 3.35 or later, or PostgreSQL")
    if url.database and not Path(url.database).exists():  # SQLite's side files take this one's mode
        with contextlib.suppress(OSError):
            Path(url.database).touch(mode=0o600)
    engine = create_engine(url, max_overflow=40, connect_args={"timeout": _BUSY_TIMEOUT_S})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")  # readers do not wait for the worker's writes
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _postgres_engine(url: URL, longest_stall_s: float) -> Engine:
    pool = {"pool_size": 20, "max_overflow": 25, "pool_use_lifo": True}
    engine = create_engine(url.set(drivername="postgresql+psycopg"), connect_args={"connect_timeout": 10}, **pool)

    @event.listens_for(engine, "connect")
    def bound_stalls(connection: Any, _: object) -> None:
        connection.execute(f"SET idle_in_transaction_session_timeout = {round(1000 * longest_stall_s)}")
        connection.commit()

    @event.listens_for(engine, "checkin")
    def note_use(_: object, entry: Any) -> None:
        entry.info["used"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def ping_if_idle(connection: Any, entry: Any, _: object) -> None:
        """The pool's own ping would also cost a busy server a round trip for each use."""
        if time.monotonic() - entry.info.get("used", time.monotonic()) > _TRUSTED_IDLE_S:
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                raise DisconnectionError from error

    return engine


def open_database(settings: ServiceSettings, longest_stall_s: float = _LONGEST_STALL_S) -> Database:
    engine = make_engine(settings, longest_stall_s)
    try:
        migrate(engine)
    except DBAPIError as error:
        raise UsageError(f"cannot open the database {engine.url}: {str(error.orig).splitlines()[0]}") from None
    except CommandError as error:
        raise UsageError(f"the database {engine.url} was written by a newer kernelgate: {error}") from None
    return sessionmaker(engine, expire_on_commit=False)


def migrate(engine: Engine) -> None:
    """Under a lock, because servers and workers may start together."""
    in_wheel = Path(__file__).parent / "migrations"
    folder = in_wheel if in_wheel.exists() else Path(__file__).parents[3] / "migrations"
    config = Config()
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    with engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '2min'")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        config.attributes["connection"] = connection
        command.upgrade(config, "head")


def is_outage(error: BaseException) -> bool:
    """Whether the fault lies with the connection or the database's state, so that trying again may work."""
    return isinstance(error, OperationalError) or (isinstance(error, DBAPIError) and error.connection_invalidated)


def require_room(session: Session, nbytes: int) -> None:
    """Raises unless a write would be stored. On a full disk, SQLite can still commit a small one."""
    try:
        session.execute(
            update(User).where(User.id == select(func.min(User.id)).scalar_subquery()).values(role=User.role)
        )
    except DBAPIError as error:
        raise RefusedError(503, f"the database takes no writes: {str(error.orig).splitlines()[0]}") from None
    if is_sqlite(session) and shutil.disk_usage(str(session.get_bind().engine.url.database)).free < 2 * nbytes:
        raise RefusedError(503, "the database's disk has no room for an upload")


def is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def clock(session: Session) -> ColumnElement[float]:
    """Seconds since 1970 by the database's clock, the only one that all machines share."""
    return _SQLITE_CLOCK if is_sqlite(session) else _POSTGRES_CLOCK


def insert(session: Session, table: type[Base]) -> sqlite.Insert | postgresql.Insert:
    """An insert that can be told what to do on a conflict."""
    return insert_on(is_sqlite(session), table)


def insert_on(on_sqlite: bool, table: type[Base]) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if on_sqlite else postgresql.insert(table)


def insert_if_new(session: Session, table: type[Base], **values: object) -> bool:
    """False when a unique key is already taken, which leaves the transaction usable."""
    return insert_new(session, table, [values]) == 1


def insert_new(session: Session, table: type[Base], rows: list[dict[str, Any]]) -> int:
    """How many were new. Give the rows in the order of their keys, or two transactions could wait for each other."""
    return session.connection().execute(_insert_if_new(is_sqlite(session), table), rows).rowcount if rows else 0


@functools.cache  # building a statement costs more than running it, so those on the way of each upload are kept
def _insert_if_new(on_sqlite: bool, table: type[Base]) -> Executable:
    return insert_on(on_sqlite, table).on_conflict_do_nothing().execution_options(preserve_rowcount=True)


def announce_change(session: Session) -> None:
    """Tell servers, at the commit, to look at the jobs that clients wait for. On SQLite they see any commit."""
    if not is_sqlite(session):
        session.connection().exec_driver_sql(f"NOTIFY {CHANGES_CHANNEL}")
