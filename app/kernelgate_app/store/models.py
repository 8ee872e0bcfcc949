"""The tables. A change here needs a migration; a test holds the two equal."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, DateTime, Double, ForeignKey, Index, LargeBinary, MetaData, String, UniqueConstraint
from sqlalchemy.engine import Dialect
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship
from sqlalchemy.types import TypeDecorator

Document = dict[str, Any]


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """SQLite forgets the time zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        datetime: UtcTime,
        Document: JSON(none_as_null=True),
        float: Double,
    }


class User(Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(64), unique=True)
    role: Mapped[str] = mapped_column(String(16))
    created_at: Mapped[datetime] = mapped_column(default=now)


class Token(Base):
    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    digest: Mapped[str] = mapped_column(String(64), unique=True)
    is_first: Mapped[bool] = mapped_column(default=False)  # set at start-up, and replaced when the setting changes
    created_at: Mapped[datetime] = mapped_column(default=now)


class SourceTree(Base):
    """In the database, so that servers and workers need share no disk."""

    __tablename__ = "source_trees"

    digest: Mapped[str] = mapped_column(String(64), primary_key=True)
    archive: Mapped[bytes] = mapped_column(LargeBinary)


class Job:
    """The columns of a row that a worker claims."""

    status: Mapped[str] = mapped_column(String(16), default="queued")
    hardware_wanted: Mapped[str | None] = mapped_column(String(64))
    attempt: Mapped[int] = mapped_column(default=0)  # the fence: only the latest claim may write a result
    losses: Mapped[int] = mapped_column(default=0)  # attempts whose lease ran out
    lease_ends: Mapped[float | None]  # seconds since 1970, by the database's clock
    progress: Mapped[Document | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]


class ReferenceVersion(Job, Base):
    """Its name, version and files never change. Its job is the screening."""

    __tablename__ = "reference_versions"
    __table_args__ = (UniqueConstraint("name", "version"), Index("ix_reference_versions_queue", "status", "created_at"))

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(64))
    version: Mapped[int]
    digest: Mapped[str] = mapped_column(ForeignKey("source_trees.digest"))
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    screening: Mapped[Document | None]

    @property
    def title(self) -> str:
        return f"{self.name}@{self.version}"


class Submission(Job, Base):
    __tablename__ = "submissions"
    __table_args__ = (
        Index("ix_submissions_queue", "status", "created_at"),
        Index("ix_submissions_recent", "created_at"),
        Index("ix_submissions_board", "reference_id", "verdict", "hardware", "speedup"),
    )

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    reference_id: Mapped[int] = mapped_column(ForeignKey("reference_versions.id"))
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    digest: Mapped[str] = mapped_column(ForeignKey("source_trees.digest"))
    filename: Mapped[str] = mapped_column(String(200))
    entry: Mapped[str | None] = mapped_column(String(200))
    benchmark: Mapped[bool]
    report: Mapped[Document | None] = mapped_column(deferred=True)
    # Copied from the report, for lists and leaderboards.
    verdict: Mapped[str | None] = mapped_column(String(16))
    hardware: Mapped[str | None] = mapped_column(String(64))
    bitwise: Mapped[bool | None]
    speedup: Mapped[float | None]
    speedup_low: Mapped[float | None]
    speedup_high: Mapped[float | None]

    reference: Mapped[ReferenceVersion] = relationship(lazy="joined", innerjoin=True)
    user: Mapped[User] = relationship(lazy="joined", innerjoin=True)
