"""The App's tables. Times that are floats are seconds since 1970, by the database's clock."""

from datetime import datetime

from sqlalchemy import BigInteger, ForeignKey, Index, String, Text, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from kernelgate_app.store.models import Base, Document, now


class Pull(Base):
    """A pull request, or with a negative number a merge group. Only the holder of its lease works on it."""

    __tablename__ = "github_pulls"
    __table_args__ = (
        UniqueConstraint("repository_id", "number"),
        Index("ix_github_pulls_due", "due_at"),
        Index("ix_github_pulls_leased", "lease_ends"),
        Index("ix_github_pulls_paused", "installation_id", "paused_until"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(BigInteger)
    number: Mapped[int]
    repository: Mapped[str] = mapped_column(String(200))  # owner/name
    installation_id: Mapped[int] = mapped_column(BigInteger)
    due_at: Mapped[float | None]
    lease_ends: Mapped[float | None]
    attempt: Mapped[int] = mapped_column(default=0)  # the fence
    failures: Mapped[int] = mapped_column(default=0)  # in a row
    paused_until: Mapped[float | None]  # a rate limit, which holds for the whole installation
    head_sha: Mapped[str | None] = mapped_column(String(64))
    head_since: Mapped[datetime | None]  # by GitHub's clock: the head was pushed no later than this
    closed_at: Mapped[datetime | None]
    approved_sha: Mapped[str | None] = mapped_column(String(64))


class Delivery(Base):
    __tablename__ = "github_deliveries"
    __table_args__ = (
        Index("ix_github_deliveries_pull", "pull_id", "handled"),
        Index("ix_github_deliveries_age", "received_at"),
    )

    id: Mapped[str] = mapped_column(String(100), primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("github_pulls.id"))
    event: Mapped[Document]
    handled: Mapped[bool] = mapped_column(default=False)
    received_at: Mapped[datetime] = mapped_column(default=now)


class Run(Base):
    """One pass of the gate over one commit, shown as one check run. Only a pull request's last run is at work."""

    __tablename__ = "github_runs"
    __table_args__ = (Index("ix_github_runs_pull", "pull_id"), Index("ix_github_runs_commit", "head_sha"))

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("github_pulls.id"))
    key: Mapped[str] = mapped_column(String(32), unique=True)  # random: knowing it is what opens the run's reports
    head_sha: Mapped[str] = mapped_column(String(64))
    base_branch: Mapped[str] = mapped_column(Text)
    check_name: Mapped[str] = mapped_column(Text)
    may_run: Mapped[bool]
    state: Mapped[str] = mapped_column(String(16), default="new")  # then waiting, running, done or cancelled
    pending: Mapped[Document | None]  # each unfinished submission's id, with its place among the results
    outcome: Mapped[Document | None] = mapped_column(deferred=True)
    created_at: Mapped[datetime] = mapped_column(default=now)


class Post(Base):
    """The outbox: what a check run or the comment should say. Newer text replaces older text that is still unsent."""

    __tablename__ = "github_outbox"
    __table_args__ = (UniqueConstraint("pull_id", "subject"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("github_pulls.id"))
    subject: Mapped[str] = mapped_column(String(32))  # "comment", or a run's key
    document: Mapped[Document]
    may_create: Mapped[bool]  # or only edit what is there
    send_at: Mapped[float | None]  # None once it is sent
    confirm_at: Mapped[float | None]  # when to send it once more, because a request in doubt may land late
    remote_id: Mapped[int | None] = mapped_column(BigInteger)
    failures: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None] = mapped_column(Text)
