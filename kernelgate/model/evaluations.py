"""One sample of a trainer's: what is asked, and what is answered."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from kernelgate.model.records import Status
from kernelgate.model.report import OWN_KERNEL, Requirement, Speedup, Verdict
from kernelgate.model.settings import Timeout
from kernelgate.model.text import Text
from kernelgate.model.work import Work


class Terms(BaseModel):
    model_config = ConfigDict(extra="forbid")

    require: list[Requirement] = Field([OWN_KERNEL], max_length=64)
    quick: bool = Field(True, description="Stop at the first failure without shrinking it, and try no optional use")
    benchmark: bool = True
    timeout: Timeout | None = Field(None, description="Seconds of the kernel's own running time")
    reduce_sizes: bool = False
    set: dict[str, Any] = Field({}, description="Sizes or settings of the reference")
    hardware: str | None = Field(None, description="Any worker's if left out")


class Sample(Terms):
    reference: str = Field(description="The source of a reference, in any format of one file")
    kernel: str = Field(description="The source of the submission")


class Cause(BaseModel):
    code: str  # a finding's kind, or the reason for any other verdict
    message: Text
    line: int | None = None


class Evaluation(BaseModel):
    id: str | None = None  # of its submission, on a server
    status: Status = "done"
    verdict: Verdict | None = None
    reasons: list[Cause] = []
    speedup: Speedup | None = None
    work: Work | None = None
    reward: float | None = None
    drop: bool = False  # the verdict says nothing about the kernel, so it has no reward
    feedback: Text = ""
