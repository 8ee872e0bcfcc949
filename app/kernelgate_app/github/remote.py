"""GitHub as one installation of the App sees one repository."""

import base64
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import httpx
import jwt
from pydantic import AliasPath, AwareDatetime, BaseModel, ConfigDict, Field

from kernelgate_app.gate.forge import GITHUB_HEADERS, Api, ForgeError
from kernelgate_app.gate.trees import FILE_MODES, Change, Commit, Entry
from kernelgate_app.github.settings import GitHubSettings
from kernelgate_app.github.tables import Pull

TOKEN_USE_S = 50 * 60  # of the hour that it lasts
BLOB_CACHE_BYTES = 128 * 2**20
_KNOWN_AUTHORS = ("OWNER", "MEMBER", "COLLABORATOR", "CONTRIBUTOR")


class PullState(BaseModel):
    model_config = ConfigDict(populate_by_name=True)

    state: str
    updated_at: AwareDatetime
    author_association: str
    author: str | None = Field(None, validation_alias=AliasPath("user", "login"))
    head_sha: str = Field(validation_alias=AliasPath("head", "sha"))
    head_repository_id: int | None = Field(None, validation_alias=AliasPath("head", "repo", "id"))  # None: deleted
    base_branch: str = Field(validation_alias=AliasPath("base", "ref"))
    base_repository_id: int = Field(validation_alias=AliasPath("base", "repo", "id"))
    default_branch: str = Field(validation_alias=AliasPath("base", "repo", "default_branch"))

    @property
    def is_trusted(self) -> bool:
        return self.head_repository_id == self.base_repository_id and self.author_association in _KNOWN_AUTHORS

    @property
    def check_name(self) -> str:
        """A check run belongs to a commit. Under one name, a pass against a lax branch would count for every branch."""
        return "kernelgate" if self.base_branch == self.default_branch else f"kernelgate ({self.base_branch})"


class App:
    """What all pull requests share: the key, connections, tokens and files already fetched. Tokens stay in memory."""

    def __init__(self, settings: GitHubSettings) -> None:
        self.settings, self._key = settings, settings.signing_key()
        self.http = httpx.Client()
        self._tokens: dict[tuple[int, int], tuple[str, float]] = {}
        self._blobs: OrderedDict[tuple[int, str], bytes] = OrderedDict()
        self._blob_bytes = 0
        self._lock = threading.Lock()

    def as_itself(self) -> Api:
        """Good for eight minutes."""
        now = int(time.time())
        claims = {"iat": now - 60, "exp": now + 8 * 60, "iss": str(self.settings.app_id)}
        headers = GITHUB_HEADERS | {"Authorization": f"Bearer {jwt.encode(claims, self._key, 'RS256')}"}
        return Api(self.http, self.settings.api_url, headers)

    def token(self, pull: Pull, *, fresh: bool) -> str:
        """Good for this repository only."""
        key = pull.installation_id, pull.repository_id
        if fresh or key not in self._tokens or time.monotonic() > self._tokens[key][1]:
            path = f"/app/installations/{pull.installation_id}/access_tokens"
            made = self.as_itself().json("POST", path, json={"repository_ids": [pull.repository_id]})
            self._tokens[key] = made["token"], time.monotonic() + TOKEN_USE_S
        return self._tokens[key][0]

    def blob(self, key: tuple[int, str], fetch: Callable[[], bytes]) -> bytes:
        """Each file costs a request, and most are the same from one push to the next."""
        with self._lock:
            if key in self._blobs:
                self._blobs.move_to_end(key)
                return self._blobs[key]
        data = fetch()
        with self._lock:
            self._blob_bytes += 0 if key in self._blobs else len(data)
            self._blobs[key] = data
            while self._blob_bytes > BLOB_CACHE_BYTES:
                self._blob_bytes -= len(self._blobs.popitem(last=False)[1])
        return data


class Repository(Api):
    def __init__(self, app: App, pull: Pull, before_request: Callable[[str], None]) -> None:
        super().__init__(app.http, app.settings.api_url, GITHUB_HEADERS)
        self.app_id, self.path, self.number = app.settings.app_id, f"/repos/{pull.repository}", pull.number
        self._app, self._pull, self._before_request = app, pull, before_request

    def send(self, method: str, path: str, redirects: int = 3, **options: Any) -> httpx.Response:
        self._authorise(method, fresh=False)
        try:
            return super().send(method, path, **options)
        except ForgeError as error:
            if error.status != 401:
                raise
        self._authorise(method, fresh=True)
        return super().send(method, path, **options)

    def _authorise(self, method: str, *, fresh: bool) -> None:
        self.headers["Authorization"] = f"Bearer {self._app.token(self._pull, fresh=fresh)}"
        self._before_request(method)

    def pull_state(self) -> PullState:
        state = PullState.model_validate(self.json("GET", f"{self.path}/pulls/{self.number}"))
        is_own_branch = state.head_repository_id == state.base_repository_id
        if is_own_branch and not state.is_trusted and state.author and self.may_write(state.author):
            state.author_association = "MEMBER"  # a private member of the organisation shows as none
        return state

    def may_write(self, login: str) -> bool:
        try:
            answer = self.json("GET", f"{self.path}/collaborators/{quote(login, safe='')}/permission")
        except ForgeError as error:
            if error.is_passing:
                raise
            return False  # one comment that cannot be traced must not hold up the pushes behind it
        return answer["permission"] in ("admin", "write")

    def change(self, base_branch: str, head_sha: str) -> Change:
        """From trees, not from the pull request: its `base.sha` lags, and its list of files is cut at 3,000."""
        tip = self.json("GET", f"{self.path}/git/ref/heads/{quote(base_branch)}")["object"]["sha"]
        comparison = self.json("GET", f"{self.path}/compare/{tip}...{head_sha}", params={"per_page": 1})
        start = comparison["merge_base_commit"]["sha"]
        commits = {sha: self._commit(sha) for sha in dict.fromkeys((head_sha, tip, start))}
        return Change(commits[head_sha], commits[tip], commits[start], commits[head_sha].changes_since(commits[start]))

    def _commit(self, sha: str) -> Commit:
        """Not from an archive, whose content a change's .gitattributes could alter."""
        tree = self.json("GET", f"{self.path}/git/trees/{sha}", params={"recursive": 1})
        if tree["truncated"]:
            raise ForgeError("the repository has more files than GitHub lists at once (100,000, or 7 MB of names)", 413)
        entries = {
            item["path"]: Entry(item["mode"] in FILE_MODES, item.get("size", 0), item["sha"])
            for item in tree["tree"]
            if item["type"] != "tree"
        }
        return Commit(sha, entries, self._blob)

    def _blob(self, sha: str) -> bytes:
        def fetch() -> bytes:
            return base64.b64decode(self.json("GET", f"{self.path}/git/blobs/{sha}")["content"])

        return self._app.blob((self._pull.repository_id, sha), fetch)
