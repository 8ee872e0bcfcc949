"""Finding the problems in a folder, in our format or a peer's. No code runs here."""

import ast
import contextlib
import fnmatch
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kernelgate.formats.catalog import DOCUMENTS, RULE_SETTINGS
from kernelgate.formats.peers import documents
from kernelgate.formats.peers.documents import DEFINITION_FILE, TASK_FILE
from kernelgate.formats.peers.gathering import is_problem
from kernelgate.formats.sizing import assigned_names
from kernelgate.formats.source import REFERENCE_FILE, Source
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate.model.records import MOST_PROBLEMS
from kernelgate.suites.folders import Walk, head, json_field, log, shown, some_of

LEVEL = r"level_?([0-9]{1,9})"
# By its text, so that a problem with a syntax error stays in the suite and is reported.
_DEFINES_A_PROBLEM = re.compile(rb"^(def +)?(get_inputs|make_inputs)\b|^(def|class) +reference\b", re.MULTILINE)
_TRACE_SET = "definitions"


@dataclass(frozen=True)
class Problem:
    name: str
    alias: str | None
    path: Path
    values: Mapping[str, object]
    reduce_sizes: bool

    def source(self) -> Source:
        """Read each time, because a suite's blobs together may not fit in memory."""
        try:
            return Source.of_reference(self.path, self.values, self.reduce_sizes)
        except BadFileError as error:
            raise UsageError(str(error)) from None


def find_problems(
    folder: str | os.PathLike[str], values: Mapping[str, object] | None, reduce_sizes: bool, exclude: Iterable[str]
) -> list[Problem]:
    """All have been read once. Each gets those of `values` that it defines."""
    walk, skipped = Walk(folder), list[str]()
    if _is_one_problem(walk.root):
        raise UsageError(f"{walk.root} is one problem, and a suite is a folder of them")
    paths = list(_problems_in(walk, walk.root, skipped))
    problems = _without(exclude, [Problem(_name(walk, path), _alias(path), path, {}, reduce_sizes) for path in paths])
    if not 0 < len(problems) <= MOST_PROBLEMS:
        raise UsageError(f"{walk.root} holds {len(problems)} problems, and a suite needs 1 to {MOST_PROBLEMS}")
    if twice := [name for name, count in Counter(problem.name for problem in problems).items() if count > 1]:
        raise UsageError(f"{walk.root} holds several problems named {twice[0]}")
    if skipped:
        log.warning("left out, as they define no problem: %s", some_of(skipped))
    return _with_values(problems, values or {})


def _is_one_problem(folder: Path) -> bool:
    return any(os.access(folder / name, os.F_OK) for name in (REFERENCE_FILE, *DOCUMENTS))


def _problems_in(walk: Walk, folder: Path, skipped: list[str]) -> Iterator[Path]:
    entries = walk.entries(folder)
    for path in [path for path in entries if path.name == _TRACE_SET and path.is_dir()] or entries:
        if path.is_dir():
            yield from [path] if _is_one_problem(path) else _problems_in(walk, path, skipped)
        elif path.suffix in (".py", ".json"):
            if _DEFINES_A_PROBLEM.search(head(path)) if path.suffix == ".py" else _is_definition(path):
                yield path
            else:
                skipped.append(walk.name_of(path))


def _is_definition(path: Path) -> bool:
    """In a trace set, also one that is damaged."""
    return _TRACE_SET in path.absolute().parts[-3:-1] or json_field(path, "definition", "name") is not None


def _name(walk: Walk, path: Path) -> str:
    """Its path without the ending. A folder such as `level1` is always part of it, since each level has a problem 1."""
    parts = (path if path.is_dir() else path.with_suffix("")).relative_to(walk.root).parts
    top = walk.root.resolve().name
    level = [top] if re.fullmatch(LEVEL, top) else []
    return shown("/".join([*level, *(part for part in parts[:-1] if part != _TRACE_SET), parts[-1]]))


def _alias(path: Path) -> str | None:
    return json_field(path / DEFINITION_FILE if path.is_dir() else path, "definition", "name") or None


def _without(patterns: Iterable[str], problems: list[Problem]) -> list[Problem]:
    unwanted = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        names = [problem.name for problem in problems]
        if not (matched := {*fnmatch.filter(names, pattern), *fnmatch.filter(names, f"*/{pattern}")}):
            raise UsageError(f"exclude: no problem's name matches {pattern}")
        unwanted |= matched
    return [problem for problem in problems if problem.name not in unwanted]


def _with_values(problems: list[Problem], values: Mapping[str, object]) -> list[Problem]:
    sized, faults = [], []
    for problem in problems:
        try:
            source = problem.source()
        except UsageError as error:
            faults.append(str(error))
            continue
        own = {*RULE_SETTINGS, *_sizes(source.files)} if values else set()
        sized.append(replace(problem, values={name: value for name, value in values.items() if name in own}))
    if faults:
        raise UsageError("mend these, or leave them out with --exclude:\n  " + some_of(faults, "\n  "))
    if unused := [name for name in values if not any(name in problem.values for problem in sized)]:
        raise UsageError(f"set: no problem defines {', '.join(unused)}")
    for problem in sized if values else []:
        problem.source()  # a bad value must stop it before anything is stored
    return sized


def _sizes(files: dict[str, bytes]) -> set[str]:
    """The names that `--set` may give it."""
    if is_problem(TASK_FILE, files.get(TASK_FILE, b"")):
        task = documents.read_task(files[TASK_FILE])
        return {name for point in (*task.tests, *task.benchmarks) for name in point}
    with contextlib.suppress(BadFileError):  # none, or a reference of our own keeps an unrelated file of that name
        found = documents.read_json(files.get(DEFINITION_FILE, b""), DEFINITION_FILE)
        axes = documents.checked(documents.Definition, found, DEFINITION_FILE).axes
        return {name for name, axis in axes.items() if axis.type != "expr"}
    return _assigned(files[REFERENCE_FILE])


def _assigned(code: bytes) -> set[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # its screening will say so
        return set()
    return {name for statement in statements for name in assigned_names(statement)}
