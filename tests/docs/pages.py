"""Reading the manual's Markdown."""

import re
import textwrap
from typing import NamedTuple

from tests.support.snippets import ROOT

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
_HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


class Block(NamedTuple):
    heading: str
    language: str
    text: str


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def without_blocks(text):
    return _FENCE.sub("", text)


def blocks(page):
    text = read(page)
    return [
        Block(_HEADING.findall(without_blocks(text[: found.start()]))[-1], found[2], textwrap.dedent(found[3]))
        for found in _FENCE.finditer(text)
    ]


def anchors(page):
    """As GitHub makes them: a repeated heading gets a number."""
    names = [re.sub(r"[^\w -]", "", title).lower() for title in _HEADING.findall(without_blocks(read(page)))]
    numbered = (f"{name}-{count}" if (count := names[:at].count(name)) else name for at, name in enumerate(names))
    return {name.replace(" ", "-") for name in numbered}
