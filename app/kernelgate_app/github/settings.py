"""The App's KERNELGATE_GITHUB_* variables. Only servers need them; keep them from workers."""

from fnmatch import fnmatchcase
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from kernelgate.model.errors import UsageError

PREFIX = "KERNELGATE_GITHUB_"
_URL = r"^https?://[^\s()<>?#]+$"
_REPOSITORY = r"[\w.-]+/[\w.*-]+"  # the owner is never a wildcard: anyone can install a public App


class GitHubSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True)

    app_id: int = Field(ge=1)
    private_key: SecretStr  # PEM text, or the path of a file
    webhook_secret: SecretStr = Field(min_length=16)
    repositories: str = Field(pattern=rf"^{_REPOSITORY}(, *{_REPOSITORY})*$")
    api_url: str = Field("https://api.github.com", pattern=_URL)
    public_url: str = Field(pattern=_URL)  # of this server, for links
    deadline_minutes: float = Field(360, gt=0, le=10_080)
    pause_seconds: float = Field(2.0, ge=0.01, le=60)  # between looks at a running check, and before a first retry

    def allows(self, repository: str) -> bool:
        return any(fnmatchcase(repository.lower(), allowed.strip()) for allowed in self.repositories.lower().split(","))

    def signing_key(self) -> RSAPrivateKey:
        given = self.private_key.get_secret_value()
        try:
            pem = given.replace("\\n", "\n").encode() if "-----BEGIN" in given else Path(given).read_bytes()
            key = load_pem_private_key(pem, password=None)
        except OSError as error:
            raise UsageError(f"{PREFIX}PRIVATE_KEY is neither PEM text nor a readable file: {error.strerror}") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, RSAPrivateKey):
            raise UsageError(f"{PREFIX}PRIVATE_KEY is not an RSA private key in PEM form")
        return key


def from_environment() -> GitHubSettings | None:
    """None if none of the required ones is set. Half a configuration is an error, not a bot that stays silent."""
    try:
        return GitHubSettings()
    except ValidationError as error:
        faults = error.errors()
    required = [name for name, field in GitHubSettings.model_fields.items() if field.is_required()]
    if sum(fault["type"] == "missing" for fault in faults) == len(required):
        return None
    name = str(faults[0]["loc"][0])
    forms = {
        "repositories": "must look like owner/name,owner/*",
        "api_url": "must be a URL",
        "public_url": "must be a URL",
    }
    fault = "the GitHub App needs it" if faults[0]["type"] == "missing" else forms.get(name, faults[0]["msg"])
    raise UsageError(f"{PREFIX}{name.upper()}: {fault}")
