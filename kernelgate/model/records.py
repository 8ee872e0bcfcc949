"""What the HTTP API returns. The server and the client share these types."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from kernelgate.model.report import Environment, Progress, Report, Screening, Speedup, Verdict

Status = Literal["queued", "running", "done", "cancelled"]
Role = Literal["admin", "maintainer", "submitter"]
Selection = Literal["all", "passed", "best", "errors"]
# Of a kernel or a problem in a suite. A problem takes the earliest of these that one of its kernels has.
Outcome = Literal["passed", "pending", "inconclusive", "error", "disqualified", "failed", "cancelled", "missing"]

MOST_IN_BATCH = 1000
MOST_PROBLEMS, MOST_KERNELS = 2000, 50_000  # of a suite, and of one run
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
NAME_RULE = "1 to 64 letters, digits, '_', '.' or '-', starting with a letter or digit"


class ReferenceRecord(BaseModel):
    name: str
    version: int
    digest: str
    created_at: datetime
    status: Status  # of its screening
    screening: Screening | None
    withdrawn: bool = False
    default_version: int | None = None  # set where the bare name stands for an earlier version than this latest one


class ReferenceList(BaseModel):
    references: list[ReferenceRecord]


class Disqualification(BaseModel):
    reason: str
    by: str
    at: datetime


class RulingRecord(BaseModel):
    reason: str | None  # None for one that reinstates
    by: str
    at: datetime


class RulingList(BaseModel):
    rulings: list[RulingRecord]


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
    entry: str | None = None  # only for those who may read its source
    has_rival: bool = False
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


class ProblemRecord(BaseModel):
    name: str
    alias: str | None  # the name by which a peer's solutions know it
    reference: str
    screening: Screening | None


class SuiteRecord(BaseModel):
    name: str
    version: int
    created_at: datetime
    size: int
    adjusted: int  # problems with `--set` or `--reduce-sizes`
    problems: list[ProblemRecord] = []  # left out of lists


class SuiteList(BaseModel):
    suites: list[SuiteRecord]


class KernelResult(BaseModel):
    number: int  # its place among the run's kernels
    filename: str
    outcome: Outcome
    speedup: Speedup | None = None
    own_kernel: bool | None = None  # whether it meets that requirement
    finding: str | None = None  # the kind of its first
    submission_id: str | None = None


class ProblemResult(BaseModel):
    name: str
    reference: str | None = None  # None without a server
    outcome: Outcome
    speedup: Speedup | None
    kernels: list[KernelResult]  # best first


class Score(BaseModel):
    size: int  # the suite's problems
    samples: int  # the most kernels that one problem has
    outcomes: dict[Outcome, int]  # of problems
    timed: int  # problems that passed with a speed-up
    fast_p: dict[str, float]  # where the speed-up's whole interval is above p
    own_fast_p: dict[str, float] = {}  # the same, of kernels that meet `own_kernel`
    plain_fast_p: dict[str, float] = {}  # ignores the interval, as published figures do
    geomean: float  # over all problems, each counted as at least 1
    geomean_of_timed: float | None


class Scorecard(BaseModel):
    suite: str
    adjusted: int  # as of the suite
    label: str
    hardware: str
    score: Score
    problems: list[ProblemResult] = []  # left out of leaderboards


class RunRecord(Scorecard):
    id: str
    user: str
    private: bool
    created_at: datetime
    kernels: int
    unfinished: int
    unsent: int  # of the unfinished, those whose file the server lacks
    cancelled: bool = False
    rank: int | None = None  # on a leaderboard, once it is finished


class SuiteLeaderboard(BaseModel):
    name: str
    version: int
    hardware: str | None  # None while it has no run
    all_hardware: list[str]
    entries: list[RunRecord]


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
    trouble: str | None = None  # why it takes no jobs


class QueueRecord(BaseModel):
    hardware: str | None  # None for submissions that any worker may take
    queued: int
    running: int
    oldest_queued_at: datetime | None


class Fleet(BaseModel):
    workers: list[WorkerRecord]
    queues: list[QueueRecord]
