"""Which checks a change must pass. The base branch sets them; a change can only add to them."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from kernelgate.model.text import Text
from kernelgate_app.gate import config
from kernelgate_app.gate.code import Code
from kernelgate_app.gate.config import CONFIG_FILE, MAX_CONFIG_BYTES, Check, ConfigError, matches, touches
from kernelgate_app.gate.trees import Change, Tree

Checks = dict[str, Check]


class Task(BaseModel):
    """One check, as it is to be run."""

    check: Check
    source: Literal["base", "head"]  # of its rules and its reference
    proposed: bool = False  # by the change, which adds the check or alters it
    moved_from: Check | None = None

    @property
    def title(self) -> str:
        return self.check.name + (" (as proposed)" if self.proposed else "")


class Notice(BaseModel):
    """A change to the gate itself, which a reviewer should see. Only `subject` comes from the repository."""

    subject: Text
    text: str


class Selection(BaseModel):
    tasks: list[Task] = []
    notices: list[Notice] = []
    problems: list[Text] = []  # with kernelgate.toml; any of them fails the gate
    unaffected: int = 0
    is_configured: bool = True


def select(change: Change, *, everything: bool = False, references: str | None = None) -> Selection:
    """`references` is the repository's folder of registered names."""
    selection = Selection()
    if change.base is None or change.start is None:
        checks = _read(change.head, CONFIG_FILE, selection.problems)
        selection.tasks = [Task(check=check, source="head") for check in (checks or {}).values()]
        selection.is_configured = checks != {}
        return selection

    rules = _read(change.base, f"{CONFIG_FILE} on the base branch", selection.problems)
    # A branch that is behind has an older file, which says nothing about the change.
    before = after = rules or {}
    if CONFIG_FILE in change.paths:
        before = _read(change.start, CONFIG_FILE, []) or {}
        proposed = _read(change.head, f"{CONFIG_FILE} in this change", selection.problems)
        after = before if proposed is None else proposed
    selection.is_configured = bool(rules or after or selection.problems)
    for check in (rules or {}).values():
        if everything or _is_triggered(check, change):
            selection.tasks.append(_follow(check, after.get(check.name), change.head))
        else:
            selection.unaffected += 1
    required = {task.check.name: task.check for task in selection.tasks}
    for check in after.values():
        is_altered = _differs(check, before.get(check.name)) and _differs(check, required.get(check.name))
        if is_altered or _changes_reference(check, change):
            selection.tasks.append(Task(check=check, source="head", proposed=True))
    if references is not None and touches(change.paths, references):
        selection.notices.append(Notice(subject=references, text="holds references, and is changed"))
    selection.notices += _notices(change, rules or {}, before, after, selection.tasks)
    return selection


def _is_triggered(check: Check, change: Change) -> bool:
    is_named = any(matches(pattern, change.paths) for pattern in check.paths)
    return is_named or _changes_code(check.submission, check.entry, change)


def _changes_reference(check: Check, change: Change) -> bool:
    return check.reference_path is not None and _changes_code(check.reference_path, None, change, is_reference=True)


def _changes_code(top: str, entry: str | None, change: Change, *, is_reference: bool = False) -> bool:
    """A file that the change deletes was imported only where it started."""
    sides = (Code(tree, top, entry, is_reference) for tree in (change.head, change.start) if tree and change.paths)
    return touches(change.paths, top) or any(not change.paths.isdisjoint(code.imported().values()) for code in sides)


def _read(tree: Tree, called: str, problems: list[str]) -> Checks | None:
    """Empty if there is no file, and None if it is bad."""
    if not (entries := tree.under(CONFIG_FILE)):
        return {}
    try:
        entry = entries.get(CONFIG_FILE)
        if entry is None or not entry.is_file or entry.size > MAX_CONFIG_BYTES:
            raise ConfigError(f"it must be a plain file of at most {MAX_CONFIG_BYTES // 2**20} MiB")
        return config.parse(tree.read(CONFIG_FILE))
    except ConfigError as error:
        problems.append(f"{called}: {error}")
        return None


def _follow(check: Check, proposed: Check | None, head: Tree) -> Task:
    """A submission that is gone is looked for where the change says that it went. All else stays the base's."""
    if proposed is None or proposed.submission == check.submission or head.under(check.submission):
        return Task(check=check, source="base")
    moved = check.model_copy(update={"submission": proposed.submission, "entry": proposed.entry})
    return Task(check=moved, source="base", moved_from=check)


def _changed_keys(check: Check, other: Check) -> list[str]:
    return [key for key, value in check if value != getattr(other, key)]


def _differs(check: Check, other: Check | None) -> bool:
    return other is None or _changed_keys(check, other) not in ([], ["paths"])


def _notices(change: Change, rules: Checks, before: Checks, after: Checks, tasks: list[Task]) -> Iterator[Notice]:
    """What may weaken the gate comes first, because a long list is cut."""
    for path, check in {check.reference_path: check for check in rules.values()}.items():
        if path is not None and _changes_reference(check, change):
            what = "is changed" if touches(change.paths, path) else "a file that it imports is changed"
            yield Notice(subject=path, text=f"is a reference, and {what}")
    for name in before:
        if name not in after:
            yield Notice(subject=name, text=f"is removed from {CONFIG_FILE}")
        elif keys := _changed_keys(after[name], before[name]):
            yield Notice(subject=name, text=f"is altered in {CONFIG_FILE}: {', '.join(keys)}")
    for task in tasks:
        if task.moved_from is not None:
            yield Notice(subject=task.moved_from.submission, text="is gone, and its check follows it to its new path")
    yield from (Notice(subject=name, text=f"is added to {CONFIG_FILE}") for name in after if name not in before)
