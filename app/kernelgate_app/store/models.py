"""The tables. A change here needs a migration; a test holds the two equal."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Double,
    ForeignKey,
    Index,
    LargeBinary,
    MetaData,
    String,
    Text,
    UniqueConstraint,
    false,
    true,
)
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
    # For the limits: when the uploads so far will have been paid for, and no fewer than the unfinished submissions.
    paid_until: Mapped[float] = mapped_column(server_default="0")
    unfinished_bound: Mapped[int] = mapped_column(server_default="0")


class Token(Base):
    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    digest: Mapped[str] = mapped_column(String(64), unique=True)
    is_first: Mapped[bool] = mapped_column(default=False)  # set at start-up, and replaced when the setting changes
    created_at: Mapped[datetime] = mapped_column(default=now)
    label: Mapped[str] = mapped_column(String(100), server_default="")
    revoked_at: Mapped[datetime | None]

    user: Mapped[User] = relationship(lazy="joined", innerjoin=True)


class PageSession(Base):
    """A browser that has signed in."""

    __tablename__ = "page_sessions"

    digest: Mapped[str] = mapped_column(String(64), primary_key=True)
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
    created_at: Mapped[datetime] = mapped_column(default=now)


class SourceTree(Base):
    """In the database, so that servers and workers need share no disk."""

    __tablename__ = "source_trees"
    __table_args__ = (Index("ix_source_trees_of_contents", "contents"),)

    digest: Mapped[str] = mapped_column(String(64), primary_key=True)
    archive: Mapped[bytes] = mapped_column(LargeBinary)
    contents: Mapped[str | None] = mapped_column(String(64))  # a hash that leaves out the files' names


class Job:
    """The columns of a row that a worker claims."""

    status: Mapped[str] = mapped_column(String(16), default="queued")
    hardware_wanted: Mapped[str | None] = mapped_column(String(64))
    attempt: Mapped[int] = mapped_column(default=0)  # the fence: only the latest claim may write a result
    losses: Mapped[int] = mapped_column(default=0)  # attempts whose lease ran out, or that met a fault of the service's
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
    withdrawn_at: Mapped[datetime | None]
    unlisted_as: Mapped[str | None] = mapped_column(String(200))  # the file's name, if it came with a submission

    @property
    def title(self) -> str:
        return self.unlisted_as or f"{self.name}@{self.version}"

    @property
    def may_be_default(self) -> bool:
        return self.withdrawn_at is None and (self.screening is None or bool(self.screening["usable"]))


class Submission(Job, Base):
    __tablename__ = "submissions"
    __table_args__ = (
        Index("ix_submissions_queue", "status", "created_at"),
        Index("ix_submissions_recent", "created_at"),
        Index("ix_submissions_board", "reference_id", "verdict", "hardware", "speedup", "created_at"),
        Index("ix_submissions_of_user", "user_id", "created_at"),
        Index("ix_submissions_of_reference", "reference_id", "created_at"),
        Index("ix_submissions_of_verdict", "verdict", "created_at"),
        Index("ix_submissions_of_hardware", "hardware", "created_at"),
        Index("ix_submissions_rejudged", "rejudge_of", "reference_id"),
        Index("ix_submissions_of_files", "digest"),
    )

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    reference_id: Mapped[int] = mapped_column(ForeignKey("reference_versions.id"))
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    digest: Mapped[str] = mapped_column(ForeignKey("source_trees.digest"))
    filename: Mapped[str] = mapped_column(String(200))
    entry: Mapped[str | None] = mapped_column(String(200))
    benchmark: Mapped[bool]
    private: Mapped[bool] = mapped_column(default=False, server_default=false())
    by_name: Mapped[bool] = mapped_column(default=False, server_default=false())  # it named no version
    compiled_baseline: Mapped[bool] = mapped_column(default=False, server_default=false())
    equivalence: Mapped[str | None] = mapped_column(String(16))
    required_uses: Mapped[str | None] = mapped_column(String(200))  # with spaces between
    try_uses: Mapped[bool] = mapped_column(default=True, server_default=true())
    quick: Mapped[bool] = mapped_column(default=False, server_default=false())
    is_evaluation: Mapped[bool] = mapped_column(default=False, server_default=false())  # a trainer's sample
    timeout: Mapped[float | None]
    rival_digest: Mapped[str | None] = mapped_column(ForeignKey("source_trees.digest"))
    rival_name: Mapped[str | None] = mapped_column(String(200))
    rival_entry: Mapped[str | None] = mapped_column(String(200))
    sender_id: Mapped[int] = mapped_column(ForeignKey("users.id"))  # whose turns in the queue it takes
    rejudge_of: Mapped[str | None] = mapped_column(ForeignKey("submissions.id"))
    disqualification: Mapped[Document | None]
    report: Mapped[Document | None] = mapped_column(deferred=True)
    # Copied from the report, for lists and leaderboards.
    verdict: Mapped[str | None] = mapped_column(String(16))
    hardware: Mapped[str | None] = mapped_column(String(64))  # until then, the hardware wanted
    bitwise: Mapped[bool | None]
    structural: Mapped[bool | None]
    interpreted: Mapped[bool | None]
    own_kernel: Mapped[bool | None]
    speedup: Mapped[float | None]
    speedup_low: Mapped[float | None]
    speedup_high: Mapped[float | None]

    reference: Mapped[ReferenceVersion] = relationship(lazy="joined", innerjoin=True)
    user: Mapped[User] = relationship(lazy="joined", innerjoin=True, foreign_keys=user_id)


class Ruling(Base):
    """On one user's files, for every version of a reference. The latest holds."""

    __tablename__ = "rulings"
    __table_args__ = (Index("ix_rulings_of_files", "contents"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    reference_name: Mapped[str] = mapped_column(String(64))
    contents: Mapped[str] = mapped_column(String(64))  # as in SourceTree
    owner_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    reason: Mapped[str | None] = mapped_column(Text)  # None reinstates
    by: Mapped[str] = mapped_column(String(64))
    at: Mapped[datetime]


class Best(Base):
    """A user's best timed, or best untimed, entry. Kept as results arrive, so that a leaderboard reads few rows."""

    __tablename__ = "bests"

    reference_id: Mapped[int] = mapped_column(ForeignKey("reference_versions.id"), primary_key=True)
    hardware: Mapped[str] = mapped_column(String(64), primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), primary_key=True)
    timed: Mapped[bool] = mapped_column(primary_key=True)
    submission_id: Mapped[str] = mapped_column(ForeignKey("submissions.id"))
    score: Mapped[float]  # the speed-up; if untimed, 1 for interpreted Triton and otherwise 0


class Milestone(Base):
    """An entry that was the fastest on its leaderboard when its report arrived."""

    __tablename__ = "milestones"

    reference_id: Mapped[int] = mapped_column(ForeignKey("reference_versions.id"), primary_key=True)
    hardware: Mapped[str] = mapped_column(String(64), primary_key=True)
    speedup: Mapped[float] = mapped_column(primary_key=True)
    submission_id: Mapped[str] = mapped_column(ForeignKey("submissions.id"))


class Suite(Base):
    """One version of a list of problems. It never changes."""

    __tablename__ = "suites"
    __table_args__ = (UniqueConstraint("name", "version"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(64))
    version: Mapped[int]
    digest: Mapped[str] = mapped_column(String(64))  # of its problems' names and files
    size: Mapped[int]
    adjusted: Mapped[int]  # problems with `--set` or `--reduce-sizes`
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    created_at: Mapped[datetime] = mapped_column(default=now)

    @property
    def title(self) -> str:
        return f"{self.name}@{self.version}"


class SuiteProblem(Base):
    __tablename__ = "suite_problems"
    __table_args__ = (Index("ix_suite_problems_reference", "reference_id"),)

    suite_id: Mapped[int] = mapped_column(ForeignKey("suites.id"), primary_key=True)
    place: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(200))
    alias: Mapped[str | None] = mapped_column(String(200))
    reference_id: Mapped[int] = mapped_column(ForeignKey("reference_versions.id"))

    reference: Mapped[ReferenceVersion] = relationship(lazy="joined", innerjoin=True)


class Run(Base):
    """One user's kernels for one suite version, on one hardware."""

    __tablename__ = "runs"
    __table_args__ = (Index("ix_runs_board", "suite_id", "hardware"),)

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    fingerprint: Mapped[str] = mapped_column(String(64), unique=True)  # the same request finds the same run
    suite_id: Mapped[int] = mapped_column(ForeignKey("suites.id"))
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    label: Mapped[str] = mapped_column(String(100))
    hardware: Mapped[str] = mapped_column(String(64))
    entry: Mapped[str | None] = mapped_column(String(200))
    benchmark: Mapped[bool]
    timeout: Mapped[float | None]
    private: Mapped[bool]
    kernels: Mapped[int]
    created_at: Mapped[datetime] = mapped_column(default=now)
    score: Mapped[Document | None]  # kept once nothing is unfinished, so that a leaderboard reads one row a run
    cancelled_at: Mapped[datetime | None]
    revision: Mapped[int] = mapped_column(default=0)  # the fence: a score worked out before a change is not kept

    suite: Mapped[Suite] = relationship(lazy="joined", innerjoin=True)
    user: Mapped[User] = relationship(lazy="joined", innerjoin=True)


class RunKernel(Base):
    __tablename__ = "run_kernels"
    __table_args__ = (Index("ix_run_kernels_submission", "submission_id"),)

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    place: Mapped[int]  # its problem's, in the suite
    filename: Mapped[str] = mapped_column(String(200))
    digest: Mapped[str | None] = mapped_column(String(64))  # None: the file is no source code, and has failed
    submission_id: Mapped[str | None] = mapped_column(ForeignKey("submissions.id"))


class Turn(Base):
    """When workers of one hardware last took a job from one sender."""

    __tablename__ = "turns"

    hardware: Mapped[str] = mapped_column(String(64), primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), primary_key=True)
    number: Mapped[int] = mapped_column(BigInteger)  # counts the turns on this hardware


class Receipt(Base):
    """What a request with an idempotency key made."""

    __tablename__ = "receipts"
    __table_args__ = (Index("ix_receipts_age", "created_at"),)

    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), primary_key=True)
    key: Mapped[str] = mapped_column(String(200), primary_key=True)
    fingerprint: Mapped[str] = mapped_column(String(64))
    submission_ids: Mapped[list[str]] = mapped_column(JSON)
    created_at: Mapped[datetime] = mapped_column(default=now)


class Total(Base):
    """Running sums for the metrics, written with each report."""

    __tablename__ = "totals"

    hardware: Mapped[str] = mapped_column(String(64), primary_key=True)
    verdict: Mapped[str] = mapped_column(String(16), primary_key=True)
    reports: Mapped[int] = mapped_column(BigInteger)
    judging_s: Mapped[float]


class WorkerPresence(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    name: Mapped[str] = mapped_column(String(200))
    hardware: Mapped[str] = mapped_column(String(64))
    environment: Mapped[Document]
    job: Mapped[str | None] = mapped_column(String(80))
    trouble: Mapped[str | None] = mapped_column(String(500))
    started_at: Mapped[datetime] = mapped_column(default=now)
    alive_until: Mapped[float]  # seconds since 1970, by the database's clock
