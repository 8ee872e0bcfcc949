"""What the sandbox hands to the judge's process, which must not import torch."""

from pydantic import BaseModel, Field

from kernelgate.model.report import Case
from kernelgate.protocol.message import Request

MOST_CHARS = 2_000_000
LIMIT = "Limit:"  # opens each paragraph of a scaffold's docstring that names points which it leaves out


class Draft(BaseModel):
    code: str = Field(max_length=MOST_CHARS)
    largest: dict[str, int]  # for a key of DOMAIN that is covered only in part, the largest value that is
    benchmarks: list[int]  # those that the judge is to check


class WriteDraft(Request[Draft]):
    cases: list[Case]
