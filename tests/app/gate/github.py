"""A stand-in for GitHub over a real git repository. Requests, replies and webhooks all meet the published schemas."""

import base64
import functools
import hashlib
import hmac
import itertools
import json
import secrets
import time
import uuid
from datetime import UTC, datetime, timedelta

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.app.gate.loopback import Forge, Reply
from tests.app.gate.schemas import fault_in, whole

APP_ID, INSTALLATION, REPOSITORY_ID, NAME = 41, 2**33, 2**34, "example/kernels"
SECRET = "the secret of the tests"
WORKFLOW_TOKEN, READING_TOKEN = "ghs_of-a-workflow", "ghs_of-a-fork"
_APP = {"user": {"login": "gate[bot]", "type": "Bot"}, "performed_via_github_app": {"id": APP_ID}}
_WORKFLOW = {"user": {"login": "github-actions[bot]", "type": "Bot"}, "performed_via_github_app": {"id": 15368}}
_REPO = f"/repos/{NAME}"


@functools.cache
def private_key():
    return rsa.generate_private_key(65537, 2048)


def signed(name, body, delivery=None):
    signature = "sha256=" + hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest()
    headers = {"X-GitHub-Event": name, "X-GitHub-Delivery": delivery or str(uuid.uuid4())}
    return {"content": body, "headers": headers | {"X-Hub-Signature-256": signature}}


class GitHub(Forge):
    routes = (
        (rf"POST /app/installations/{INSTALLATION}/access_tokens", "_make_token"),
        ("GET /app/hook/deliveries", "_list_deliveries"),
        (r"POST /app/hook/deliveries/(\d+)/attempts", "_redeliver"),
        ("GET /user", "_user"),
        (rf"GET {_REPO}/pulls/(\d+)", "_pull"),
        (rf"GET {_REPO}/collaborators/([^/]+)/permission", "_permission"),
        (rf"GET {_REPO}/git/ref/(heads/.+)", "_ref"),
        (rf"GET {_REPO}/compare/(\w+)\.\.\.(\w+)", "_compare"),
        (rf"GET {_REPO}/git/trees/(\w+)", "_tree"),
        (rf"GET {_REPO}/git/blobs/(\w+)", "_blob"),
        (rf"GET {_REPO}/issues/(\d+)/comments", "_list_comments"),
        (rf"POST {_REPO}/issues/(\d+)/comments", "_create_comment"),
        (rf"(?:PATCH|DELETE) {_REPO}/issues/comments/(\d+)", "_change_comment"),
        (rf"GET {_REPO}/commits/(\w+)/check-runs", "_list_check_runs"),
        (rf"POST {_REPO}/check-runs", "_create_check_run"),
        (rf"(?:GET|PATCH) {_REPO}/check-runs/(\d+)", "_check_run"),
    )

    def __init__(self, repo):
        super().__init__()
        self.repo, self.pulls, self.comments, self.check_runs = repo, {}, [], []
        self.deliveries, self.redelivered = [], []
        self.tokens, self.truncates = set(), False
        self.permissions = {"maintainer": "write", "triager": "read"}
        self._ids, self._seconds, self._created = itertools.count(2**35), itertools.count(), []

    @property
    def settings(self):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        key = private_key().private_bytes(*form).decode()
        given = {"app_id": APP_ID, "private_key": key, "webhook_secret": SECRET, "repositories": "other/x, Example/*"}
        return given | {"api_url": self.url, "public_url": "https://gate.example"}

    # What people do. Each returns the webhook, for the test to deliver or to lose.

    def open(self, number=1, *, base="main", fork=False, association="MEMBER"):
        repository = {"id": REPOSITORY_ID, "default_branch": "main"}
        head = {"sha": self.repo.git("rev-parse", "change"), "repo": repository | ({"id": 5} if fork else {})}
        self.pulls[number] = {"number": number, "state": "open", "author_association": association, "head": head}
        self.pulls[number]["base"] = {"ref": base, "sha": self.repo.git("rev-parse", base), "repo": repository}
        return self.change("opened", number)

    def push(self, files, number=1):
        self.pulls[number]["head"]["sha"] = self.repo.commit(files) if isinstance(files, dict) else files
        return self.change("synchronize", number)

    def change(self, action, number=1, **more):
        pull = self.pulls[number]
        pull.update(updated_at=self._now(), state="closed" if action == "closed" else "open")
        return self._webhook("pull_request", action, {"number": number, "pull_request": pull, **more})

    def say(self, login, text, number=1):
        comment = {"id": next(self._ids), "body": text, "user": {"login": login, "type": "User"}}
        self.comments.append((number, comment | {"created_at": self._now()}))
        self.pulls[number]["updated_at"] = self.comments[-1][1]["created_at"]
        issue = {"number": number, "pull_request": {"url": "x"}}
        return self._webhook("issue_comment", "created", {"issue": issue, "comment": self.comments[-1][1]})

    def queue(self, sha, action="checks_requested"):
        group = {"head_sha": sha, "base_ref": "refs/heads/main"}
        return self._webhook("merge_group", action, {"merge_group": group})

    def rerun(self, kind, sha):
        return self._webhook(kind, "rerequested", {kind: {"head_sha": sha, "pull_requests": []}})

    def _webhook(self, name, action, facts):
        facts |= {"action": action, "installation": {"id": INSTALLATION}}
        facts["repository"] = {"id": REPOSITORY_ID, "full_name": NAME, "default_branch": "main"}
        schema = "Webhook" + f"{name}_{action}".title().replace("_", "")
        return signed(name, json.dumps(whole(schema, facts)).encode())

    def _now(self):
        """A clock of its own, years from the server's."""
        return f"{datetime(2021, 1, 1, tzinfo=UTC) + timedelta(seconds=next(self._seconds)):%Y-%m-%dT%H:%M:%SZ}"

    # What people see.

    def bot_comments(self, number=1):
        return [comment["body"] for on, comment in self.comments if on == number and comment["user"]["type"] == "Bot"]

    @property
    def comment(self):
        (body,) = self.bot_comments()
        return body

    @property
    def conclusions(self):
        return [run.get("conclusion") for run in self.check_runs]

    # The API.

    def admit(self, request):
        if not request.headers.get("User-Agent") or request.headers.get("X-GitHub-Api-Version") != "2022-11-28":
            self.violate("a header is missing", 400)
        if request.path.startswith("/app/"):
            return
        if request.token not in (*self.tokens, WORKFLOW_TOKEN, READING_TOKEN):
            raise Reply(401, {"message": "Bad credentials"})
        if request.method != "GET" and request.token == READING_TOKEN:
            raise Reply(403, {"message": "Resource not accessible by integration"})
        self._created += [time.monotonic()] if request.method == "POST" else []
        in_a_minute = sum(at > time.monotonic() - 60 for at in self._created)
        if in_a_minute > 80 or len(self._created) > 500 or len(self.requests) > 5000:
            self.violate("You have exceeded a secondary rate limit", 403)

    def _require(self, request, *schemas):
        if fault := fault_in(request.body, *schemas):
            self.violate(fault)

    def _make_token(self, request):
        claims = jwt.decode(request.token, private_key().public_key(), ["RS256"], issuer=str(APP_ID))
        if not (claims["iat"] <= time.time() - 59 and claims["exp"] <= time.time() + 600):
            self.violate("the JWT's times allow for no drift", 401)
        self._require(request, "AppInstallationsInstallationIdAccessTokensPostBody")
        assert request.body["repository_ids"] == [REPOSITORY_ID]
        self.tokens.add(token := "ghs_" + secrets.token_urlsafe(400))
        return Reply(201, whole("InstallationToken", {"token": token}))

    def _list_deliveries(self, request):
        items, headers = self.page(request, self.deliveries)
        return Reply(200, [whole("HookDeliveryItem", item) for item in items], headers)

    def _redeliver(self, request, delivery_id):
        self.redelivered.append(int(delivery_id))
        return Reply(202, {})

    def _user(self, request):
        raise Reply(403, {"message": "Resource not accessible by integration"})

    def _pull(self, request, number):
        return whole("PullRequest", self.pulls[int(number)])

    def _permission(self, request, login):
        return whole("RepositoryCollaboratorPermission", {"permission": self.permissions.get(login, "none")})

    def _ref(self, request, ref):
        return whole("GitRef", {"object": {"sha": self.repo.git("rev-parse", f"refs/{ref}")}})

    def _compare(self, request, base, head):
        return whole("CommitComparison", {"merge_base_commit": {"sha": self.repo.git("merge-base", base, head)}})

    def _tree(self, request, sha):
        items, flags = [], ["-r", "-t"] if request.query.get("recursive") else []
        for line in self.repo.git("ls-tree", "-l", "-z", *flags, sha).split("\0")[:-1]:
            (mode, kind, blob, size), path = line.split("\t")[0].split(), line.split("\t")[1]
            items.append({"path": path, "mode": mode, "type": kind, "sha": blob})
            items[-1] |= {"size": int(size)} if kind == "blob" else {}
        return whole("GitTree", {"tree": items, "truncated": self.truncates})

    def _blob(self, request, sha):
        content = base64.encodebytes(self.repo.git("cat-file", "blob", sha, text=False)).decode()
        return whole("Blob", {"content": content, "encoding": "base64"})

    def _list_comments(self, request, number):
        items, headers = self.page(request, [comment for on, comment in self.comments if on == int(number)])
        return Reply(200, [whole("IssueComment", item) for item in items], headers)

    def _body(self, request, schema):
        self._require(request, schema)
        if len(request.body["body"]) > 65_536:
            self.violate("the comment is too long")
        return request.body

    def _create_comment(self, request, number):
        body = self._body(request, "ReposOwnerRepoIssuesIssueNumberCommentsPostBody")
        comment = body | {"id": next(self._ids)} | (_APP if request.token in self.tokens else _WORKFLOW)
        self.comments.append((int(number), comment))
        return Reply(201, whole("IssueComment", comment))

    def _change_comment(self, request, comment_id):
        if (found := next((pair for pair in self.comments if pair[1]["id"] == int(comment_id)), None)) is None:
            raise Reply(404, {"message": "Not Found"})
        if found[1]["user"] != (_APP if request.token in self.tokens else _WORKFLOW)["user"]:
            self.violate("that comment is someone else's")
        if request.method == "DELETE":
            self.comments.remove(found)
            return Reply(204)
        found[1].update(self._body(request, "ReposOwnerRepoIssuesCommentsCommentIdPatchBody"))
        return whole("IssueComment", found[1])

    def _shown(self, run):
        facts = {key: run[key] for key in ("id", "name", "head_sha", "external_id", "status")}
        return facts | {"output": {"annotations_count": len(run["annotations"])}}

    def _list_check_runs(self, request, sha):
        runs = [run for run in self.check_runs if (run["head_sha"], run["name"]) == (sha, request.query["check_name"])]
        items, headers = self.page(request, runs if request.query.get("filter") == "all" else runs[-1:])
        facts = {"total_count": len(runs), "check_runs": [self._shown(run) for run in items]}
        return Reply(200, whole("ReposOwnerRepoCommitsRefCheckRunsGetResponse200", facts), headers)

    def _write_check_run(self, request, run, schema):
        self._require(request, f"{schema}0", f"{schema}1")
        output = request.body["output"]
        notes = output.get("annotations", [])
        if request.token not in self.tokens:
            self.violate("only an App makes check runs", 403)
        if len(output["summary"].encode()) > 65_535 or len(notes) > 50:
            self.violate("the summary is too long, or there are too many annotations")
        if any(len(note["title"]) > 255 or len(note["message"].encode()) > 64_000 for note in notes):
            self.violate("an annotation is too long")
        run.update(request.body, annotations=run["annotations"] + notes)
        return whole("CheckRun", self._shown(run))

    def _create_check_run(self, request):
        run = {"id": next(self._ids), "annotations": []}
        reply = Reply(201, self._write_check_run(request, run, "ReposOwnerRepoCheckRunsPostBodyOneof"))
        self.check_runs.append(run)
        return reply

    def _check_run(self, request, run_id):
        (run,) = (run for run in self.check_runs if run["id"] == int(run_id))
        if request.method == "GET":
            return whole("CheckRun", self._shown(run))
        return self._write_check_run(request, run, "ReposOwnerRepoCheckRunsCheckRunIdPatchBodyAnyof")
