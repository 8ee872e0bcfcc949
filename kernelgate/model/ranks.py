"""What the ranks of a sharded submission send each other."""

from pydantic import BaseModel

from kernelgate.model.text import Text


class Communication(BaseModel):
    """In one call."""

    ranks: int
    point: Text = ""  # in words
    collectives: dict[Text, int]  # by kind, the most that one rank makes
    sent_bytes: list[int]  # by each rank, if collectives go round a ring
