"""What changed between the sources of two submissions."""

import difflib
import itertools
from dataclasses import dataclass

from markupsafe import Markup

from kernelgate.formats.source import Source
from kernelgate_app.web.listings import MOST_FILES, highlighted, is_binary, plain_lines

MOST_LINES = 3_000  # of each side, over all files
_MOST_CHARS = 300_000
_MOST_SCANNED_LINES = 50_000  # of one file, in search of matches
_CONTEXT_LINES = 4

Line = tuple[int, Markup]


@dataclass(frozen=True)
class Row:
    changed: bool
    old: Line | None
    new: Line | None


@dataclass(frozen=True)
class FileDiff:
    name: str
    hunks: list[list[Row]]
    remark: str | None = None  # why no lines are shown

    @property
    def added(self) -> int:
        return sum(row.changed and row.new is not None for hunk in self.hunks for row in hunk)

    @property
    def removed(self) -> int:
        return sum(row.changed and row.old is not None for hunk in self.hunks for row in hunk)


class _Matcher(difflib.SequenceMatcher[str]):
    """Repetitive files take difflib cubic time. Past its budget, this one shows what is left as replaced."""

    _scanned = 0

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        self._scanned += (ahi or 0) - alo
        if self._scanned > _MOST_SCANNED_LINES:
            return difflib.Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def compare(old: Source, new: Source) -> list[FileDiff]:
    """Only the files that differ. Two single files are compared whatever their names."""
    pairs = [(path, path) for path in sorted(old.files.keys() | new.files.keys())]
    if len(old.files) == len(new.files) == 1:
        pairs = [(next(iter(old.files)), next(iter(new.files)))]
    diffs: list[FileDiff] = []
    lines_left, chars_left = MOST_LINES, _MOST_CHARS
    for old_path, new_path in pairs:
        before, after = old.files.get(old_path), new.files.get(new_path)
        if before == after:
            continue
        name = old_path if old_path == new_path else f"{old_path} → {new_path}"
        before, after = before or b"", after or b""
        lines, chars = max(before.count(b"\n"), after.count(b"\n")) + 1, len(before) + len(after)
        if is_binary(before) or is_binary(after):
            diffs.append(FileDiff(name, [], "These binary files differ."))
        elif lines > lines_left or chars > chars_left or len(diffs) >= MOST_FILES:
            diffs.append(FileDiff(name, [], "These files differ, and are beyond what one page compares."))
        else:
            hunks = _hunks(new_path, old.text(old_path) if before else "", new.text(new_path) if after else "")
            diffs.append(FileDiff(name, hunks, None if hunks else "These differ only in what a page does not show."))
            lines_left, chars_left = lines_left - lines, chars_left - chars
    return diffs


def _hunks(path: str, before: str, after: str) -> list[list[Row]]:
    old, new = (plain_lines(text, MOST_LINES)[0] if text else () for text in (before, after))
    old_lines, new_lines = (list(enumerate(highlighted(path, lines), 1)) for lines in (old, new))
    return [
        [
            Row(tag != "equal", *pair)
            for tag, old_start, old_end, new_start, new_end in group
            for pair in itertools.zip_longest(old_lines[old_start:old_end], new_lines[new_start:new_end])
        ]
        for group in _Matcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES)
    ]
