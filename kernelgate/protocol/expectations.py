"""What the reference allows, and what the comparer makes of it."""

import numpy as np

from kernelgate.protocol.message import Message


class Ties(Message):
    """Groups of equal inputs that may share their gradient in any way, as long as it adds up."""

    groups: np.ndarray  # for each element, its group's number or -1
    allowance: np.ndarray  # for each group's sum


class Expected(Message):
    native: np.ndarray
    truth: np.ndarray
    allowance: np.ndarray
    ties: Ties | None = None


class Expectation(Message):
    tensors: dict[str, Expected]
    constants: dict[str, str]
    informative: bool  # rounding does not drown every result
