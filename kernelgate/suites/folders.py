"""Looking through a user's folders."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from kernelgate.formats import archives
from kernelgate.formats.peers import documents
from kernelgate.formats.source import MAX_NAME_CHARS
from kernelgate.model.errors import BadFileError, UsageError

MOST_LEVELS = 8
_MOST_NAMED = 5

log = logging.getLogger("kernelgate.suites")


class Walk:
    """One look through a folder, which no loop of links can prolong."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root)
        if not os.path.isdir(root):  # noqa: PTH112  Path.is_dir raises for a name that is too long
            raise UsageError(f"{os.fspath(root)} is not a folder")

    def entries(self, folder: Path) -> list[Path]:
        """With numbers in their order: 2 comes before 10. Empty for a link to a folder above."""
        above = folder.relative_to(self.root).parents
        if any(folder.samefile(self.root / parent) for parent in above):
            return []
        if len(above) > MOST_LEVELS:
            raise UsageError(f"{folder} lies more than {MOST_LEVELS} folders deep")
        try:
            found = [path for path in folder.iterdir() if not archives.is_litter(path.name)]
            found = [path for path in found if path.is_dir() or path.is_file()]
        except OSError as error:
            raise UsageError(f"cannot read {folder}: {error.strerror}") from None
        return sorted(found, key=lambda path: (_in_order(path.name), path.name))

    def name_of(self, path: Path) -> str:
        return shown(path.relative_to(self.root).as_posix())


def _in_order(name: str) -> list[int | str]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", name))]


def shown(name: str) -> str:
    return "".join(char if char.isprintable() else "_" for char in name)[-MAX_NAME_CHARS:]


def head(path: Path) -> bytes:
    """Enough of a file to tell what it is."""
    try:
        with path.open("rb") as file:
            return file.read(documents.MAX_JSON_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def json_field(path: Path, kind: str, field: str) -> str | None:
    """None unless the file is a peer's document of that kind. Empty if that lacks the field."""
    try:
        found = documents.read_json(head(path), path.name) if path.suffix == ".json" and path.is_file() else None
    except BadFileError:
        return None
    if found is None or documents.kind_of(found) != kind:
        return None
    return shown(value) if isinstance(value := found.get(field), str) else ""


def some_of(names: Sequence[str], joint: str = ", ") -> str:
    more = len(names) - _MOST_NAMED
    return joint.join(names[:_MOST_NAMED]) + (f"{joint}and {more} more" if more > 0 else "")
