"""The service's settings. The server and the workers read the same KERNELGATE_* variables."""

import contextlib
import os
from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from kernelgate.model.errors import UsageError
from kernelgate.model.records import NAME_PATTERN, NAME_RULE
from kernelgate.model.settings import DEFAULT_TIMEOUT_S, Timeout

__all__ = ["DATABASE_FILE", "NAME_PATTERN", "NAME_RULE", "TOKEN_FILE", "ServiceSettings"]

DATABASE_FILE, TOKEN_FILE = "kernelgate.db", "admin-token"
_OUR_FILES = (f"{DATABASE_FILE}*", TOKEN_FILE, "broker")


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KERNELGATE_", env_ignore_empty=True)

    data_dir: Path = Path(".kernelgate")
    database_url: str | None = None
    broker_url: str | None = None
    admin_token: SecretStr | None = None
    public: bool = False
    public_rulings: bool = False
    max_upload_mb: int = Field(16, ge=1, le=64)
    max_per_minute: int = Field(6000, ge=1, le=10**7)
    max_queued: int = Field(20_000, ge=1, le=10**6)
    timeout: Timeout = DEFAULT_TIMEOUT_S
    lease_seconds: float = Field(30.0, ge=1, le=3600)
    max_attempts: int = Field(3, ge=1, le=100)
    drain_seconds: float = Field(300.0, ge=0, le=86_400)
    workers: int | None = Field(None, ge=1, le=256)  # that `serve` runs itself
    kernelgym_reduce_sizes: bool = False
    log_format: Literal["text", "json"] = "text"
    hardware: str | None = Field(None, pattern=f"^{NAME_PATTERN}$")

    @field_validator("admin_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        text = token.get_secret_value() if token else "-"
        if not (text.isascii() and text.isprintable() and " " not in text and len(text) <= 200):
            raise ValueError("must be at most 200 ASCII characters with no spaces")
        return token

    @property
    def embedded(self) -> bool:
        """With no broker, wake-ups are files, and `serve` runs the worker."""
        return self.broker_url is None

    def folder(self, *parts: str) -> Path:
        """A folder under the data folder, made if need be, and private to this user."""
        path = self.data_dir.resolve().joinpath(*parts)
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            _make_private(self.data_dir.resolve())
            (self.data_dir / parts[0] if parts else path).mkdir(mode=0o700, exist_ok=True)
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot use {self.data_dir} as the data folder: {error.strerror}") from None
        return path


def _make_private(folder: Path) -> None:
    """A folder that also holds other things keeps its own mode, and only what is ours in it is closed."""
    ours = [path for pattern in _OUR_FILES for path in folder.glob(pattern)]
    is_ours = set(folder.iterdir()) <= {*ours, folder / ".gitignore"}
    for path in [folder] * is_ours + ours:
        with contextlib.suppress(FileNotFoundError):  # SQLite's side files come and go
            if (facts := path.stat()).st_mode & 0o077 and facts.st_uid == os.geteuid():
                path.chmod(facts.st_mode & 0o700)
    with (folder / ".gitignore").open("a+b") as file:
        file.seek(0)
        known, due = file.read().split(), ["*"] if is_ours else [f"/{pattern}" for pattern in _OUR_FILES]
        if b"*" not in known:
            file.write("".join(f"\n{line}\n" for line in due if line.encode() not in known).encode())
