"""What the HTTP API returns. The server and the client share these types."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from kernelgate.report import Environment, Progress, Report, Screening, Speedup, Verdict

Status = Literal["queued", "running", "done", "cancelled"]
Role = Literal["admin", "maintainer", "submitter"]
Selection = Literal["all", "passed", "best"]

MOST_IN_BATCH = 1000


class ReferenceRecord(BaseModel):
    name: str
    version: int
    digest: str
    created_at: datetime
    status: Status  # of its screening
    screening: Screening | None


class ReferenceList(BaseModel):
    references: list[ReferenceRecord]


class Disqualification(BaseModel):
    reason: str
    by: str
    at: datetime


class SubmissionRecord(BaseModel):
    id: str
    status: Status
    reference: str
    user: str
    filename: str
    hardware: str | None
    created_at: datetime
    finished_at: datetime | None = None
    verdict: Verdict | None = None
    speedup: Speedup | None = None
    private: bool = False
    rejudge_of: str | None = None
    disqualification: Disqualification | None = None
    notice: str | None = None  # only while it waits for hardware that no live worker has
    live_hardware: list[str] | None = None  # given with the notice
    progress: Progress | None
    report: Report | None
    redacted: bool = False  # the report lacks whatever could quote the source


class SubmissionList(BaseModel):
    submissions: list[SubmissionRecord]
    next_cursor: str | None = None


class Rejudging(BaseModel):
    reference: str
    queued: int
    remaining: int  # left for another call


class LeaderboardEntry(BaseModel):
    rank: int | None  # None for an entry that was not timed
    tied: bool = False
    submission_id: str
    user: str
    filename: str
    speedup: Speedup | None
    bitwise: bool
    structural: bool = False
    interpreted: bool = False
    created_at: datetime
    finished_at: datetime | None = None


class Leaderboard(BaseModel):
    name: str
    version: int
    hardware: str | None  # None while nothing has passed
    all_hardware: list[str]
    entries: list[LeaderboardEntry]


class UserRecord(BaseModel):
    name: str
    role: Role
    created_at: datetime


class UserList(BaseModel):
    users: list[UserRecord]


class TokenRecord(BaseModel):
    id: int
    user: str
    role: Role
    label: str
    created_at: datetime


class NewToken(TokenRecord):
    token: str


class TokenList(BaseModel):
    tokens: list[TokenRecord]


class WorkerRecord(BaseModel):
    name: str
    hardware: str
    environment: Environment
    job: str | None  # a submission's id, or the `name@version` that it screens
    started_at: datetime


class QueueRecord(BaseModel):
    hardware: str | None  # None for submissions that any worker may take
    queued: int
    running: int
    oldest_queued_at: datetime | None


class Fleet(BaseModel):
    workers: list[WorkerRecord]
    queues: list[QueueRecord]
