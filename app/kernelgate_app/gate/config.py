"""Reading kernelgate.toml."""

import difflib
import re
import tomllib
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from kernelgate.formats.archives import MAX_PATH_BYTES
from kernelgate.judge.options import Options
from kernelgate.model.errors import UsageError
from kernelgate.model.report import Level, Requirement
from kernelgate.model.settings import validated
from kernelgate_app.config import NAME_PATTERN, NAME_RULE

CONFIG_FILE = "kernelgate.toml"
MAX_CONFIG_BYTES = 2**20
MAX_CHECKS = 500
MAX_PATTERNS = 100
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class ConfigError(UsageError):
    """The message names the key."""


class Check(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    name: str
    reference: str
    submission: str
    entry: str | None = None
    paths: list[str] = Field([], max_length=MAX_PATTERNS)
    hardware: str | None = None
    equivalence: Level | None = None
    require: list[Requirement] = Field([], max_length=64)
    try_uses: bool = True
    benchmark: bool = True
    max_slowdown_percent: float | None = Field(None, ge=0, allow_inf_nan=False)

    @field_validator("name", "hardware")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(NAME_PATTERN, name):
            raise ValueError(f"must be {NAME_RULE}")
        return name

    @field_validator("reference")
    @classmethod
    def _is_a_path_or_a_name(cls, reference: str) -> str:
        if reference.endswith((".py", "/")):
            return _inside(reference) + ("/" if reference.endswith("/") else "")
        if not re.fullmatch(rf"{NAME_PATTERN}(@[0-9]{{1,9}})?", reference):
            raise ValueError("must be a file ending in .py, a folder ending in /, or a registered NAME or NAME@VERSION")
        return reference

    @field_validator("submission")
    @classmethod
    def _is_a_path(cls, submission: str) -> str:
        return _inside(submission)

    @field_validator("paths")
    @classmethod
    def _are_patterns(cls, patterns: list[str]) -> list[str]:
        if any(pattern.startswith("!") or "{" in pattern or "[" in pattern for pattern in patterns):
            raise ValueError("knows the wildcards *, ** and ?, and not !, {} or []")
        return [_inside(pattern) for pattern in patterns]

    @field_validator("entry")
    @classmethod
    def _is_an_entry(cls, entry: str | None) -> str | None:
        try:
            return validated(Options, entry=entry).entry
        except UsageError as error:
            raise ValueError(str(error).removeprefix("entry: ")) from None

    @model_validator(mode="after")
    def _times_what_it_limits(self) -> Self:
        if self.max_slowdown_percent is not None and not self.benchmark:
            raise ValueError("max_slowdown_percent: needs timing, which benchmark = false turns off")
        return self

    @property
    def reference_path(self) -> str | None:
        """None for a registered reference."""
        return self.reference.rstrip("/") if self.reference.endswith((".py", "/")) else None


def matches(pattern: str, paths: Collection[str]) -> bool:
    """A pattern that matches a folder matches all that it holds."""
    return any(map(re.compile(rf"{_translate(pattern)}(/.*)?", re.DOTALL).fullmatch, paths))


def is_within(path: str, top: str) -> bool:
    return top in (".", path) or path.startswith(f"{top}/")


def touches(changed: Collection[str], top: str | None) -> bool:
    """A folder above `top` counts too: it appears among the changes when it becomes a link or a submodule."""
    return top is not None and any(is_within(path, top) or is_within(top, path) for path in changed)


def _translate(pattern: str) -> str:
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", "**" if pattern == "." else pattern)
    return "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)


def _inside(given: str) -> str:
    path = PurePosixPath(given)
    if not given or not given.isprintable() or len(given.encode()) > MAX_PATH_BYTES:
        raise ValueError(f"must be a printable path of 1 to {MAX_PATH_BYTES} bytes")
    if path.is_absolute() or ".." in path.parts or ".git" in path.parts or "\\" in given:
        raise ValueError("must be a path inside the repository, written with /")
    return str(path)


def parse(data: bytes) -> dict[str, Check]:
    """The checks by name, in the file's order."""
    if len(data) > MAX_CONFIG_BYTES:
        raise ConfigError(f"it is over {MAX_CONFIG_BYTES // 2**20} MiB")
    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"it is not TOML: {error}") from None
    _refuse_unknown(document, ["check"], "")
    tables = document.get("check", [])
    if not isinstance(tables, list) or not tables or not all(isinstance(table, dict) for table in tables):
        raise ConfigError("check: there must be one or more [[check]] tables, each in double brackets")
    if len(tables) > MAX_CHECKS:
        raise ConfigError(f"check: there are over {MAX_CHECKS}")
    checks: dict[str, Check] = {}
    for number, table in enumerate(tables, 1):
        check = _check(number, table)
        if checks.setdefault(check.name, check) is not check:
            raise ConfigError(f"check {number}: name: {check.name} is used twice")
    return checks


def _check(number: int, table: dict[str, Any]) -> Check:
    name = table.get("name")
    where = f"check {number}" + (f" ({name})" if isinstance(name, str) and re.fullmatch(NAME_PATTERN, name) else "")
    _refuse_unknown(table, list(Check.model_fields), f"{where}: ")
    try:
        return Check.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        fault = "is missing" if first["type"] == "missing" else first["msg"].removeprefix("Value error, ")
        raise ConfigError(": ".join([where, *map(str, first["loc"][:1]), fault])) from None


def _refuse_unknown(table: dict[str, Any], known: list[str], where: str) -> None:
    for key in (key[:80] for key in table if key not in known):
        close = difflib.get_close_matches(key, known, 1)
        hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
        raise ConfigError(f"{where}unknown key {key!r}; {hint}")
