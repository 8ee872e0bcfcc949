"""A client for an OpenAI-compatible chat-completions endpoint."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict

import httpx
from pydantic import BaseModel, Field, Json, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from kernelgate.client.connection import retry_after_s
from kernelgate.model.errors import ServiceError, UsageError
from kernelgate.model.settings import MIB, Timeout
from kernelgate.model.text import printable
from kernelgate_app.agents.wording import clip

PAUSES_S = (2.0, 4.0, 8.0, 16.0, 32.0)  # together they outlast a limit on requests per minute
LONGEST_PAUSE_S = 300.0
MAX_RESPONSE_BYTES = 4 * MIB
_CONNECT_TIMEOUT_S = 20.0
_DETAIL_CHARS = 400


class EndpointSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KERNELGATE_", env_ignore_empty=True, protected_namespaces=())

    model_key: SecretStr = SecretStr("")
    model_timeout: Timeout = 600.0
    model_allow_http: bool = False
    model_extra_body: Annotated[Json[dict[str, Any]], NoDecode] = "{}"  # type: ignore[assignment]

    @field_validator("model_key")
    @classmethod
    def _fits_a_header(cls, secret: SecretStr) -> SecretStr:
        key = secret.get_secret_value().strip()
        if not (key.isascii() and key.isprintable()):  # httpx would refuse it too, and quote it
            raise ValueError("holds characters that no key has")
        return SecretStr(key)


class Message(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False


class PromptRefusedError(ServiceError):
    """A shorter prompt may be taken. Endpoints share no code for "too long", so this is any refusal of the body."""


class _PassingError(Exception):
    """A fault that may be gone at the next try."""

    def __init__(self, message: str, *, pause_s: float | None = None, tries: int = len(PAUSES_S) + 1) -> None:
        super().__init__(message)
        self.pause_s, self.tries = pause_s, tries


class _Part(BaseModel):
    text: str = ""


class _Said(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Said
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class Endpoint:
    def __init__(
        self, base_url: str, model: str, settings: EndpointSettings, max_tokens: int | None, say: Callable[[str], None]
    ) -> None:
        self._url = _completions_url(base_url, settings.model_allow_http)
        self._name = str(self._url.copy_with(query=None))  # a query may hold a secret
        self._key, self._timeout_s, self._say = settings.model_key.get_secret_value(), settings.model_timeout, say
        self._fields: dict[str, Any] = (
            settings.model_extra_body | {"model": model} | ({"max_tokens": max_tokens} if max_tokens else {})
        )
        self._has_answered, self._empty_replies = False, 0
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(self._timeout_s, connect=_CONNECT_TIMEOUT_S),
            limits=httpx.Limits(max_keepalive_connections=0),  # a connection would go stale while a reply is judged
        )

    def complete(self, messages: list[Message]) -> Reply:
        """Raises `ServiceError` for a refusal, or once the tries are used up."""
        tries = 0
        while True:
            tries += 1
            try:
                return self._try(messages)
            except _PassingError as error:
                if tries >= error.tries:
                    raise ServiceError(f"gave up after {tries} tries: {error}") from None
                pause_s = PAUSES_S[tries - 1] if error.pause_s is None else error.pause_s
                if pause_s > LONGEST_PAUSE_S:
                    raise ServiceError(f"{error}; it asks for a pause of {pause_s:.0f} s, which is too long") from None
                self._say(f"{error}; trying again in {pause_s:.0f} s")
                time.sleep(pause_s)

    def _try(self, messages: list[Message]) -> Reply:
        response, body = self._post(messages)
        status = response.status_code
        if response.is_success:
            return self._reply(body)
        problem = _problem(body)
        refusal = f"{self._name} answered {status}: {self._shown(problem.get('message') or response.reason_phrase)}"
        if status == 504:  # the model may have answered behind the gateway, and each try be paid for
            raise _PassingError(refusal, tries=2)
        if (status in (408, 429) or status >= 500) and problem.get("code") != "insufficient_quota":
            raise _PassingError(refusal, pause_s=retry_after_s(response))
        if (problem.get("code"), problem.get("param")) == ("unsupported_parameter", "max_tokens") and (
            limit := self._fields.pop("max_tokens", None)
        ):
            self._fields["max_completion_tokens"] = limit  # the only name that OpenAI's reasoning models take
            return self._try(messages)
        if status in (400, 413, 422):
            raise PromptRefusedError(refusal, status)
        if status in (401, 403):
            refusal += "; check KERNELGATE_MODEL_KEY" if self._key else "; KERNELGATE_MODEL_KEY is not set"
        elif status == 404:
            refusal += "; check --model, and --base-url, which usually ends in /v1"
        elif status < 400:
            raise UsageError(f"{refusal}; redirects are not followed, so give --base-url the final address")
        raise ServiceError(refusal, status)

    def _post(self, messages: list[Message]) -> tuple[httpx.Response, bytes]:
        deadline, body = time.monotonic() + self._timeout_s, bytearray()
        try:
            with self._http.stream("POST", self._url, json=self._fields | {"messages": messages}) as response:
                self._has_answered = True
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise _PassingError(f"{self._name} sent more than {MAX_RESPONSE_BYTES // MIB} MiB", tries=2)
                    if time.monotonic() > deadline:  # httpx bounds each read, and gateways send blanks to keep alive
                        raise httpx.ReadTimeout("too slow")
        except httpx.ReadTimeout:
            late = f"{self._name} gave no reply within {self._timeout_s:g} s (KERNELGATE_MODEL_TIMEOUT)"
            raise _PassingError(late, pause_s=0, tries=2) from None  # each try may be paid for
        except httpx.HTTPError as error:
            message = f"cannot reach {self._name}: {self._shown(str(error) or type(error).__name__)}"
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._has_answered:
                raise ServiceError(message) from None  # more likely a wrong address than an outage
            raise _PassingError(message) from None
        return response, bytes(body)

    def _reply(self, body: bytes) -> Reply:
        try:
            choice = _Completion.model_validate_json(body).choices[0]
        except ValidationError:  # gateways report their provider's outage with status 200
            detail = self._shown(_problem(body).get("message") or "nothing")
            raise _PassingError(f"{self._name} sent no chat completion, but {detail}", tries=3) from None
        if choice.finish_reason in ("error", "insufficient_system_resource"):
            raise _PassingError(f"{self._name} broke off its reply ({choice.finish_reason})", tries=3)
        if choice.message.refusal:
            raise ServiceError(f"the model refused: {self._shown(choice.message.refusal)}")
        content = choice.message.content or ""
        text = content if isinstance(content, str) else "".join(part.text for part in content)
        self._empty_replies = self._empty_replies + 1 if choice.finish_reason == "length" and not text.strip() else 0
        if self._empty_replies == 2:
            raise UsageError("twice, the model spent all its tokens on reasoning; raise --max-tokens")
        return Reply(text, cut_off=choice.finish_reason == "length")

    def _shown(self, theirs: object) -> str:
        """Endpoints quote the key that they refuse."""
        text = str(theirs).replace(self._key, "[key]") if self._key else str(theirs)
        return str(printable(clip(" ".join(text.split()), _DETAIL_CHARS)))


def _completions_url(base_url: str, allow_http: bool) -> httpx.URL:
    try:
        url = httpx.URL(base_url)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise UsageError("--base-url must be a URL that starts with http:// or https://")
    if url.userinfo:
        raise UsageError("--base-url must hold no user or password; put the key in KERNELGATE_MODEL_KEY")
    if url.scheme == "http" and not (allow_http or re.fullmatch(r"localhost|127(\.\d+){3}|::1", url.host)):
        raise UsageError(
            "http:// would send the key and the code in the clear; use https://, or set KERNELGATE_MODEL_ALLOW_HTTP=1"
        )
    return url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")


def _problem(body: bytes) -> dict[str, Any]:
    """The error object in a body, whichever way the endpoint wraps it."""
    text = body.decode(errors="replace")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    problem = (document.get("error") or document.get("detail") or document) if isinstance(document, dict) else text
    return {"message": text} | problem if isinstance(problem, dict) else {"message": problem}
