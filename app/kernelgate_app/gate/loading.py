"""From a task to the files that a judge needs."""

import re
from dataclasses import dataclass
from typing import Any

from kernelgate.formats.source import Source
from kernelgate.judge.endings import NotJudged
from kernelgate.judge.results import bad_file, refusal
from kernelgate.model.codes import Reason
from kernelgate.model.errors import BadFileError
from kernelgate.model.report import Report
from kernelgate_app.gate.code import Code
from kernelgate_app.gate.config import CONFIG_FILE, Check, is_within, matches
from kernelgate_app.gate.results import Result, Spot
from kernelgate_app.gate.selection import Task
from kernelgate_app.gate.trees import Change, Tree


@dataclass(frozen=True)
class Job:
    check: Check
    reference: Source | str  # a registered one goes by its name
    submission: Source
    rival: Source | None
    rival_entry: str | None

    @property
    def size(self) -> int:
        sources = (source for source in (self.reference, self.submission, self.rival) if isinstance(source, Source))
        return sum(len(data) for source in sources for data in source.files.values())

    @property
    def options(self) -> dict[str, Any]:
        """Under the names that the judge, the client and the store all use."""
        asked = self.check.model_dump(include={"entry", "equivalence", "benchmark", "require", "try_uses"})
        return asked | {"rival": self.rival, "rival_entry": self.rival_entry}


def not_judged(check: Check, reason: str, at_fault: str = "service") -> Report:
    code = Reason.SERVICE_FAULT if at_fault == "service" else Reason.BAD_REFERENCE
    return refusal(check.reference, check.submission, NotJudged(code, reason))


def prepare(task: Task, change: Change) -> tuple[Result, Job | None]:
    """With no job, the result already has its report."""
    check, result = task.check, Result(task=task, idle_paths=_idle(task.check.paths, change.head))
    reference: Source | str = check.reference
    try:
        if check.reference_path is not None:
            rules = change.base if change.base and task.source == "base" else change.head
            reference = Code(rules, check.reference_path, is_reference=True).load()[0]
    except BadFileError as error:
        result.report = not_judged(check, str(error), "reference")
        return result, None
    try:
        submission, result.origins = Code(change.head, check.submission, check.entry).load()
    except BadFileError as error:
        result.report = _unreadable(check, error, change)
        return result, None
    result.entry_point = _entry_point(submission, check, result.origins)
    was, rival = task.moved_from or check, None
    if change.start is not None:
        try:
            rival = Code(change.start, was.submission, was.entry).load()[0]
            is_same = rival.digest == submission.digest and was.entry == check.entry
            result.earlier = "same" if is_same else "different"
        except BadFileError:
            result.earlier = "absent"
    if result.earlier != "different" or not check.benchmark:
        return result, Job(check, reference, submission, None, None)
    return result, Job(check, reference, submission, rival, was.entry)


def _idle(patterns: list[str], tree: Tree) -> list[str]:
    """Those that match no file. A slip in one lets changes go by unchecked."""
    tops = {pattern: re.sub(r"/?[^/]*[*?].*", "", pattern) or "." for pattern in patterns}
    files = {top: tree.under(top) for top in set(tops.values())}
    return [pattern for pattern, top in tops.items() if not matches(pattern, files[top])]


def _unreadable(check: Check, error: BadFileError, change: Change) -> Report:
    message = str(error)
    if change.start and change.start.under(check.submission) and not change.head.under(check.submission):
        message += (
            f". If it has moved, give the check its new path in {CONFIG_FILE}."
            " To delete it, first merge a change that removes only the check."
        )
    return refusal(check.reference, check.submission, bad_file(message))


def _entry_point(submission: Source, check: Check, origins: dict[str, str]) -> Spot | None:
    """Where to show a finding that has no line of its own, as a wrong value has none."""
    module, _, name = (check.entry or "").partition(":")
    names = re.escape(name.partition(".")[0]) or "kernel|forward_backward"
    definition = re.compile(rf"^(?:(?:def|class) +(?:{names})\b|(?:{names}) *=)".encode(), re.MULTILINE)
    likeliest = (f"{module.replace('.', '/')}.py",) if module else ("submission.py", "kernel.py")

    def unlikeliness(file: str) -> tuple[bool, bool]:
        return not is_within(origins[file], check.submission), not file.endswith(likeliest)

    files = sorted((file for file in origins if file.endswith(".py")), key=unlikeliness)
    for file in files:
        if found := definition.search(text := submission.files.get(file, b"")):
            return Spot(path=origins[file], line=text.count(b"\n", 0, found.start()) + 1)
    return Spot(path=origins[files[0]]) if files else None
