"""Finding the submission in a model's reply. The code is only read as text here; the sandbox parses it."""

import re
import textwrap
from collections.abc import Iterator

MAX_CODE_CHARS = 200_000
_FENCE = re.compile(r"( *)(`{3,})[^`]*")
_NAMES = "(?:kernel|forward_backward|ModelNew|kernel_function)"
_ENTRY = re.compile(rf"^(?:(?:def|class) +{_NAMES}\b|{_NAMES} *=)", re.MULTILINE)


class NoCodeError(Exception):
    """Its message is addressed to the model."""


def code_in(reply: str, *, cut_off: bool = False) -> str:
    """The last closed block that defines an entry point, or else the longest."""
    # Reasoning models draft code between these tags, and some chat templates supply the first one.
    answer = reply.rpartition("</think>")[2].partition("<think>")[0].replace("\r\n", "\n")
    blocks = list(_blocks(answer, ends_closed=not cut_off))
    if not blocks and not cut_off and _ENTRY.search(answer):
        blocks = [answer]
    with_entry = [block for block in blocks if _ENTRY.search(block)]
    if cut_off and not with_entry:
        raise NoCodeError("the reply was cut off at the limit on tokens; write less, and start with the code")
    code = (with_entry[-1] if with_entry else max(blocks, key=len, default="")).strip("\n")
    if not code.strip():
        raise NoCodeError("the reply held no code; send the whole file in one ```python block")
    if len(code) > MAX_CODE_CHARS:
        raise NoCodeError(f"the code is longer than {MAX_CODE_CHARS} characters")
    return code + "\n"


def _blocks(text: str, *, ends_closed: bool) -> Iterator[str]:
    closing: str | None = None
    lines: list[str] = []
    for line in text.split("\n"):
        if closing is None:
            if fence := _FENCE.fullmatch(line):
                closing, lines = fence[1] + fence[2], []
        elif line.rstrip() == closing:
            yield textwrap.dedent("\n".join(lines))
            closing = None
        else:
            lines.append(line)
    if closing is not None and ends_closed:
        yield textwrap.dedent("\n".join(lines))
