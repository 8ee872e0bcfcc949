"""How a judge uses its machine (`JudgeSettings`), and what one job asks for (`Options`)."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, InstanceOf, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from kernelgate.errors import UsageError
from kernelgate.formats.source import Source
from kernelgate.named import Resolver, no_references
from kernelgate.report import Level

DEFAULT_TIMEOUT_S = 300.0
MAX_SEED = 2**53 - 1  # JSON readers hold larger integers inexactly
MAX_ENTRY_CHARS = 200
MIB = 2**20

Model = TypeVar("Model", bound=BaseModel)
Timeout = Annotated[float, Field(gt=0, le=86_400)]


class JudgeSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KERNELGATE_", env_ignore_empty=True)

    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int = Field(1, ge=1, le=1024)
    memory_mb: int | None = Field(None, ge=512)
    disk_mb: int = Field(1024, ge=1)
    cache_mb: int = Field(1024, ge=0)
    reference_timeout: Timeout = DEFAULT_TIMEOUT_S
    timing_seconds: float = Field(10.0, ge=0, le=3600)
    triton_target: Literal["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120", "none"] = "sm_90"
    sanitizer: str = Field("auto", pattern="^(auto|none|/.+)$")  # or the path of compute-sanitizer
    sandbox_read: str = ""  # further folders that uploaded code may read and import from, joined by ":"
    sandbox_env: str = ""  # further variables that uploaded code gets, joined by ","
    sandbox_namespaces: bool = True
    lock_dir: Path = Path("/tmp")  # not TMPDIR, which may differ between the judges that share a device

    @property
    def passed_on(self) -> list[str]:
        return self.sandbox_env.replace(",", " ").split()

    @property
    def extra_folders(self) -> list[str]:
        return [str(Path(folder).resolve()) for folder in self.sandbox_read.split(":") if folder]


class Options(BaseModel):
    seed: int | None = Field(None, ge=0, le=MAX_SEED)
    benchmark: bool = True
    timeout: Timeout = DEFAULT_TIMEOUT_S
    equivalence: Level | None = None
    entry: str | None = None
    compiled_baseline: bool = False
    rival: InstanceOf[Source] | None = None
    rival_entry: str | None = None
    save_inputs: Path | None = None
    resolve: Resolver = no_references
    references: str | None = None  # where `resolve` looks, for the replay command

    @field_validator("entry", "rival_entry")
    @classmethod
    def _names_a_function(cls, entry: str | None) -> str | None:
        if entry is not None and (len(entry) > MAX_ENTRY_CHARS or not re.fullmatch(r"[\w.-]+:\w+", entry)):
            raise ValueError("must look like package.module:name")
        return entry


def validated(model: type[Model], **given: Any) -> Model:
    """Build `model` from the values that are not None, naming a bad one as the user wrote it."""
    given = {name: value for name, value in given.items() if value is not None}
    try:
        return model(**given)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        if name not in given and issubclass(model, BaseSettings):
            name = f"KERNELGATE_{name.upper()}"
        raise UsageError(f"{name}: {first['msg'].removeprefix('Value error, ')}") from None
