"""What did the work of one call."""

from typing import Literal

from pydantic import BaseModel, Field

from kernelgate.model.text import Text

MOST_PARTS = 100

# A library is an installed package's Triton kernel. Unseen code wrote to a tensor by none of the other means.
Language = Literal["triton", "cuda", "c++", "pytorch", "library", "unseen"]
OWN: tuple[Language, ...] = ("triton", "cuda", "c++")


class Part(BaseModel):
    """One kernel or operator."""

    name: Text
    language: Language
    role: Literal["computes", "copies", "unused"]  # for the results
    calls: int
    share: float = Field(ge=0, le=1)  # of the elements that were computed on the way to the results
    time_ms: float | None = Field(None, ge=0, allow_inf_nan=False)  # only on a GPU


class Work(BaseModel):
    parts: list[Part] = Field(max_length=MOST_PARTS)
    own_kernel: bool | None  # whether the results depend on real work by its own kernels; None if that is unknown
    why_not: Text | None = None

    @property
    def own(self) -> list[Part]:
        return [part for part in self.parts if part.language in OWN]

    @property
    def own_share(self) -> float:
        return sum(part.share for part in self.own) if self.own_kernel else 0.0
