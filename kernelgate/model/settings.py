"""How a judge uses its machine, and the limits on what a job may ask for."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from kernelgate.model.errors import UsageError

DEFAULT_TIMEOUT_S = 300.0
MAX_SEED = 2**53 - 1  # JSON readers hold larger integers inexactly
MAX_ENTRY_CHARS = 200
MIB = 2**20
LIBRARY = "kernelgate.lib"  # an upload's folder of modules that its code imports, which hide installed ones

Model = TypeVar("Model", bound=BaseModel)
Timeout = Annotated[float, Field(gt=0, le=86_400)]


class JudgeSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KERNELGATE_", env_ignore_empty=True)

    device: Literal["auto", "cpu", "cuda"] = "auto"
    gpu: str | None = None  # in place of the first in CUDA_VISIBLE_DEVICES
    threads: int = Field(1, ge=1, le=1024)
    memory_mb: int | None = Field(None, ge=512)
    disk_mb: int = Field(1024, ge=1)
    cache_mb: int = Field(1024, ge=0)
    cache_dir: Path | None = None
    reference_timeout: Timeout = DEFAULT_TIMEOUT_S
    timing_seconds: float = Field(10.0, ge=0, le=3600)
    triton_target: Literal["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120", "none", "cpu"] = "sm_90"
    sanitizer: str = Field("auto", pattern="^(auto|none|/.+)$")  # or the path of compute-sanitizer
    sandbox_read: str = ""  # further folders that uploaded code may read and import from, joined by ":"
    sandbox_env: str = ""  # further variables that uploaded code gets, joined by ","
    sandbox_namespaces: bool = True
    allow_unsandboxed: bool = False
    lock_dir: Path = Path("/tmp")  # not TMPDIR, which may differ between the judges that share a device

    def on_gpu(self, gpu: str) -> "JudgeSettings":
        return self.model_copy(update={"device": "cuda", "gpu": gpu})

    @property
    def passed_on(self) -> list[str]:
        return self.sandbox_env.replace(",", " ").split()

    @property
    def extra_folders(self) -> list[str]:
        return [str(Path(folder).resolve()) for folder in self.sandbox_read.split(":") if folder]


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
