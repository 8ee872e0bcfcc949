"""Matching the kernels in a folder to a suite's problems, by name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelgate.formats import archives
from kernelgate.formats.catalog import ENTRY_FILES
from kernelgate.formats.peers.documents import TASK_FILE
from kernelgate.formats.source import REFERENCE_FILE, Source
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate.model.records import MOST_KERNELS, ProblemRecord
from kernelgate.suites.folders import Walk, json_field, log, some_of
from kernelgate.suites.problems import LEVEL, Problem

_ENDING = re.compile(r"\.(py|json|zip|tar|tar\.gz|tgz)$")
_SAMPLE = re.compile(r"(_sample_[0-9]+)?(_kernel)?$")
_RUN_NAME = re.compile(rf"{LEVEL}_problem_([0-9]{{1,9}})(_sample_[0-9]+)?(_kernel)?")
_NUMBERED = re.compile(rf"(?:.*/)??(?:{LEVEL}/)?([0-9]{{1,9}})_[^/]*")
_ENTRY_FILES = {*ENTRY_FILES, "__init__.py"}


@dataclass(frozen=True)
class Kernel:
    problem: str
    filename: str
    path: Path

    def source(self) -> Source | None:
        """None for a file that is no source code, as generated ones often are. That is the kernel's failure."""
        try:
            source = Source.from_path(self.path)
            # As a server would unpack it, so that both refuse the same files and agree on the digest.
            return Source.from_bytes(source.name, archives.pack(source.files))
        except BadFileError as error:
            log.warning("counted as failed: %s", error)
            return None


def find_kernels(
    folder: str | os.PathLike[str], problems: Sequence[Problem | ProblemRecord], samples: int | None
) -> list[Kernel]:
    """In the order of the problems, with each one's first `samples` by name."""
    if samples is not None and samples < 1:
        raise UsageError("samples: must be at least 1")
    matching = _Matching(Walk(folder), problems)
    found = defaultdict(list)
    for name, path in matching.kernels_in(matching.walk.root, None):
        found[name].append(Kernel(name, matching.walk.name_of(path), path))
    kernels = [kernel for problem in problems for kernel in found[problem.name][:samples]]
    if not kernels:
        example = problems[0].name.rpartition("/")[2]
        raise UsageError(f"no kernel in {matching.walk.root} is named for a problem, as {example}.py would be")
    if len(kernels) > MOST_KERNELS:
        raise UsageError(f"{matching.walk.root} holds {len(kernels)} kernels, and a run may have {MOST_KERNELS}")
    if matching.strays:
        log.warning("left out, as they are named for no problem: %s", some_of(matching.strays))
    return kernels


def _is_a_problems_own(path: Path) -> bool:
    """Kernels may lie beside their problems."""
    return path.name == REFERENCE_FILE or json_field(path, "definition", "name") is not None


class _Matching:
    def __init__(self, walk: Walk, problems: Sequence[Problem | ProblemRecord]) -> None:
        self.walk, self.strays = walk, list[str]()
        self._named: dict[str, set[str]] = defaultdict(set)  # by each tail of the name, and by the alias
        self._numbered: dict[tuple[int | None, int], set[str]] = defaultdict(set)
        self._assumed_level: int | None = None
        for problem in problems:
            parts = problem.name.split("/")
            for key in ("/".join(parts[start:]) for start in range(len(parts))):
                self._named[key].add(problem.name)
            if match := _NUMBERED.fullmatch(problem.name):
                self._numbered[int(match[1]) if match[1] else None, int(match[2])].add(problem.name)
            if problem.alias:
                self._named[f"alias {problem.alias}"].add(problem.name)

    def kernels_in(self, folder: Path, owner: str | None) -> Iterator[tuple[str, Path]]:
        """`owner` is the problem that a folder above is named for."""
        entries = [path for path in self.walk.entries(folder) if not _is_a_problems_own(path)]
        defined = {path: json_field(path, "solution", "definition") for path in entries}
        if owner is not None and (solutions := [path for path in entries if defined[path] is not None]):
            for path in solutions:  # the other files are their sources
                meant = self._named.get(f"alias {defined[path]}", {owner})
                yield from self._kernels_at(path, owner if owner in meant else None, defined[path])
        elif owner is not None and (names := {path.name for path in entries}) & _ENTRY_FILES:
            yield owner, folder / "submission.py" if {TASK_FILE, "submission.py"} <= names else folder
        else:
            for path in entries:
                yield from self._kernels_at(path, owner, defined[path])

    def _kernels_at(self, path: Path, owner: str | None, definition: str | None) -> Iterator[tuple[str, Path]]:
        if path.is_dir():
            yield from self.kernels_in(path, owner or self._problem_of(path))
        elif _ENDING.search(path.name):
            is_data = path.suffix == ".json" and definition is None  # unless it is named for a problem, and damaged
            if name := (None if is_data else owner) or self._problem_of(path, definition):
                yield name, path
            elif not is_data:
                self.strays.append(self.walk.name_of(path))

    def _problem_of(self, path: Path, definition: str | None = None) -> str | None:
        whole = self.walk.name_of(path)
        parts = (whole if path.is_dir() else _ENDING.sub("", whole)).split("/")
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        keys = [f"alias {definition}", definition] if definition else []
        keys += [*tails, *(_SAMPLE.sub("", tail, count=1) for tail in tails), f"alias {parts[-1]}"]
        names = next((self._named[key] for key in keys if key in self._named), None) or self._by_number(parts[-1])
        if len(names) > 1 and not path.is_dir():
            raise UsageError(f"{path} could be for {some_of(sorted(names), ' or ')}; its folder must say which")
        return min(names) if len(names) == 1 else None

    def _by_number(self, stem: str) -> set[str]:
        if not (match := _RUN_NAME.fullmatch(stem)):
            return set()
        level, number = int(match[1]), int(match[2])
        if (level, number) in self._numbered or (None, number) not in self._numbered:
            return self._numbered.get((level, number), set())
        if self._assumed_level not in (None, level):
            levels = f"levels {self._assumed_level} and {level}"
            raise UsageError(f"{self.walk.root} holds kernels of {levels}, and the suite does not say which it is")
        self._assumed_level = level
        return self._numbered[None, number]
