"""The keys under which a call's results are compared."""

from typing import Literal, NamedTuple

from kernelgate.model.text import Text

STATE = "self."  # before the path of a module's parameter or buffer
_WORDS = {"output": "", "gradient": "gradient of ", "update": "updated "}


class Key(NamedTuple):
    role: Literal["output", "gradient", "update"]
    path: Text  # of the output, as in `output[0]`, or of the input

    def __str__(self) -> str:
        return _WORDS[self.role] + self.path


SOLE_OUTPUT = Key("output", "output")


def upstream_path(output: str) -> str:
    """The gradient that flows into an output is one of the call's inputs."""
    return f"upstream[{output}]"
