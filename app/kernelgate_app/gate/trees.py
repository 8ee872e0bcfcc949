"""A repository's files, in a folder or at a commit, and reading a reference or a submission out of them."""

import contextlib
import itertools
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Protocol

from kernelgate.formats import archives
from kernelgate.formats.source import Source
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate_app.gate.config import is_within

FILE_MODES = ("100644", "100755")  # git's others are links and submodules


class Entry(NamedTuple):
    is_file: bool
    size: int
    blob: str = ""


class Tree(Protocol):
    def under(self, top: str) -> dict[str, Entry]:
        """`top` itself if it is not a folder, and else all that is in it. Links are never followed."""

    def names(self, folder: str) -> dict[str, bool]:
        """Of what is directly in the folder, without hidden files, and whether each is a folder itself."""

    def entry(self, path: str) -> Entry | None: ...

    def read(self, path: str) -> bytes: ...


@dataclass(frozen=True)
class Commit:
    sha: str
    entries: dict[str, Entry]
    read_blob: Callable[[str], bytes]

    def under(self, top: str) -> dict[str, Entry]:
        return {path: entry for path, entry in self.entries.items() if is_within(path, top) or is_within(top, path)}

    @cached_property
    def _listings(self) -> dict[str, dict[str, bool]]:
        listings: dict[str, dict[str, bool]] = {}
        for parts in (path.split("/") for path in self.entries):
            for depth, name in enumerate(itertools.takewhile(lambda name: not archives.is_litter(name), parts)):
                listings.setdefault("/".join(parts[:depth]) or ".", {})[name] = depth < len(parts) - 1
        return listings

    def names(self, folder: str) -> dict[str, bool]:
        return self._listings.get(folder, {})

    def entry(self, path: str) -> Entry | None:
        return self.entries.get(path)

    def read(self, path: str) -> bytes:
        return self.read_blob(self.entries[path].blob)

    def changes_since(self, earlier: "Commit") -> set[str]:
        return {path for path, _ in self.entries.items() ^ earlier.entries.items()}


@dataclass(frozen=True)
class Folder:
    root: Path
    _listings: dict[str, dict[str, bool]] = field(default_factory=dict)

    def under(self, top: str) -> dict[str, Entry]:
        for path in (*map(str, reversed(PurePosixPath(top).parents[:-1])), top):
            if (self.root / path).is_symlink() or not (self.root / path).is_dir():
                return self._entries([path]) if os.path.lexists(self.root / path) else {}
        paths = []
        for folder, subfolders, names in os.walk(self.root / top):
            subfolders[:] = [name for name in subfolders if not archives.is_litter(name)]
            links = [name for name in subfolders if Path(folder, name).is_symlink()]
            paths += [Path(folder, name).relative_to(self.root).as_posix() for name in (*names, *links)]
        return self._entries(paths)

    def names(self, folder: str) -> dict[str, bool]:
        if folder not in self._listings:
            above, _, name = folder.rpartition("/")
            self._listings[folder] = {}
            if folder == "." or self.names(above or ".").get(name):
                with contextlib.suppress(OSError), os.scandir(self.root / folder) as listing:
                    found = sorted((each.name, each.is_dir(follow_symlinks=False)) for each in listing)
                    self._listings[folder] = {name: kind for name, kind in found if not archives.is_litter(name)}
        return self._listings[folder]

    def entry(self, path: str) -> Entry | None:
        return self.under(path).get(path)

    def _entries(self, paths: list[str]) -> dict[str, Entry]:
        found = {path: (self.root / path).lstat() for path in paths}
        return {path: Entry(stat.S_ISREG(facts.st_mode), facts.st_size) for path, facts in found.items()}

    def read(self, path: str) -> bytes:
        try:
            return (self.root / path).read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None


@dataclass(frozen=True)
class Change:
    """What is judged. With no base, every check runs, and all comes from `head`."""

    head: Tree
    base: Commit | None = None  # the tip of the base branch, which sets the rules
    start: Commit | None = None  # where the change left the base branch: what it is timed against
    paths: set[str] = field(default_factory=set)  # that differ between `start` and `head`


def load(tree: Tree, top: str) -> tuple[Source, dict[str, str]]:
    """The file or folder at `top`, and the repository's path for each of its files. Raises `BadFileError`."""
    entries = {
        path: entry
        for path, entry in tree.under(top).items()
        if is_within(top, path) or not any(map(archives.is_litter, PurePosixPath(path).relative_to(top).parts))
    }
    # A link could hand uploaded code any file that the judge can read, such as a token.
    if others := sorted(path for path, entry in entries.items() if not entry.is_file):
        raise BadFileError(f"{others[0]!r} is a link or a submodule; a check reads only files and folders")
    if not any(is_within(path, top) for path in entries):
        raise BadFileError(f"{top} does not exist")
    try:
        archives.check_size(len(entries), sum(entry.size for entry in entries.values()))
    except BadFileError as error:
        raise BadFileError(f"{top} cannot be used: {error}") from None
    if top in entries:
        source = Source.from_bytes(top, tree.read(top))
        return source, dict.fromkeys(source.files, top) if top.endswith(".py") else {}
    if unprintable := sorted(path for path in entries if not path.isprintable()):
        raise BadFileError(f"the path {unprintable[0]!r} is unprintable")
    # A package keeps its own name, which its imports use.
    root = PurePosixPath(top).parent if f"{top}/__init__.py" in entries else PurePosixPath(top)
    origins = {str(PurePosixPath(path).relative_to(root)): path for path in entries}
    return Source.from_bytes(top, archives.pack({name: tree.read(path) for name, path in origins.items()})), origins
