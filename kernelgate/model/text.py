"""Text that uploaded code may have written."""

import re
from typing import Annotated

from pydantic import BeforeValidator

MAX_TEXT_CHARS = 20_000
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> object:
    """Uploaded code writes many of a report's strings; none may steer a terminal or break a database."""
    return _UNPRINTABLE.sub("\ufffd", text[:MAX_TEXT_CHARS]) if isinstance(text, str) else text


Text = Annotated[str, BeforeValidator(printable)]
