"""What one job asks for."""

import re
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel, Field, InstanceOf, field_validator

from kernelgate.formats.source import Source
from kernelgate.model.errors import UsageError
from kernelgate.model.report import Level, Requirement
from kernelgate.model.settings import DEFAULT_TIMEOUT_S, MAX_ENTRY_CHARS, MAX_SEED, Timeout

# From `name` or `name@version` to its source, whose name says what was found. Raises `KernelgateError`.
Resolver = Callable[[str], Source]


def no_references(title: str) -> Source:
    raise UsageError("give a folder or a server with --references or KERNELGATE_REFERENCES")


class Options(BaseModel):
    seed: int | None = Field(None, ge=0, le=MAX_SEED)
    benchmark: bool = True
    timeout: Timeout = DEFAULT_TIMEOUT_S
    equivalence: Level | None = None
    require: list[Requirement] = []  # besides those that the reference requires
    try_uses: bool = True  # the other optional ones
    quick: bool = False  # a failure is not shrunk, and nothing is tried that cannot change the verdict
    copy_first: bool = False  # a failure at reduced sizes is tried on copies, although the sizes could be restored
    entry: str | None = None
    compiled_baseline: bool = False
    rival: InstanceOf[Source] | None = None
    rival_entry: str | None = None
    save_inputs: Path | None = None
    resolve: Resolver = no_references
    references: str | None = None  # where `resolve` looks, for the replay command
    reference_path: str | None = None  # what that command calls the reference, if not by its name
    cache: bool = False  # whether to keep reference work and passes on disk
    hardware: str | None = None  # a worker's name for its hardware

    @field_validator("entry", "rival_entry")
    @classmethod
    def _names_a_function(cls, entry: str | None) -> str | None:
        if entry is not None and (len(entry) > MAX_ENTRY_CHARS or not re.fullmatch(r"[\w.-]+:\w+(\.\w+)*", entry)):
            raise ValueError("must look like package.module:name")
        return entry
