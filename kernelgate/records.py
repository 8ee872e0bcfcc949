"""What the HTTP API returns. The server and the client share these types."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from kernelgate.report import Progress, Report, Screening, Speedup

Status = Literal["queued", "running", "done", "cancelled"]
Role = Literal["admin", "maintainer", "submitter"]


class ReferenceRecord(BaseModel):
    name: str
    version: int
    digest: str
    created_at: datetime
    status: Status  # of its screening
    screening: Screening | None


class ReferenceList(BaseModel):
    references: list[ReferenceRecord]


class SubmissionRecord(BaseModel):
    id: str
    status: Status
    reference: str
    user: str
    filename: str
    hardware: str | None
    created_at: datetime
    progress: Progress | None
    report: Report | None


class LeaderboardEntry(BaseModel):
    rank: int | None  # None for an entry that was not timed
    submission_id: str
    user: str
    filename: str
    speedup: Speedup | None
    bitwise: bool
    created_at: datetime


class Leaderboard(BaseModel):
    name: str
    version: int
    hardware: str | None  # None while nothing has passed
    all_hardware: list[str]
    entries: list[LeaderboardEntry]


class TokenRecord(BaseModel):
    user: str
    role: Role
    token: str
