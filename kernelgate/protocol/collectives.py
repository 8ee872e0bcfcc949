"""What a rank tells the judge, which passes tensors between the ranks."""

import numpy as np

from kernelgate.model.text import Text
from kernelgate.protocol.message import Bytes, Message

MOST_RANKS = 8
RETURN = "return"  # the kind by which a rank says that its pass has ended


class Part(Message):
    """One tensor of a rank's contribution."""

    values: np.ndarray
    label: Text | None = None  # while graphs are captured: its name in the sender's, if float inputs reach it


class Post(Message):
    """One rank's share in a collective."""

    number: int  # among this rank's, in this request
    group: Text  # whose collectives must come in one order
    members: list[int]
    kind: Text
    form: Text  # all else that the members must agree on
    parts: list[Part]
    sent_bytes: Bytes | None  # None for one that is not part of the submission's call
    rounds_to_half: bool = False
    file: Text | None = None
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.kind}{self.form}" + (f" ({self.file}:{self.line})" if self.file else "")
