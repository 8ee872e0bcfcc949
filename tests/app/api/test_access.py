"""Every route against every role, and what others see of a submission."""

import httpx
import pytest

from kernelgate import Client, ServiceError
from kernelgate.model.report import Coverage, Divergence, Finding, Mismatch, Peer, Report, Rival, Structure
from tests.support.desk import bearer, code
from tests.support.servers import TOKEN

pytestmark = pytest.mark.xdist_group("desk")

LEVELS = ["anyone", "public", "submitter", "owner", "maintainer", "admin"]
UPLOAD = {"files": {"file": ("k.py", "x = 1")}}
# The least that each route needs, and its status then. The submissions, run and token in paths are the owner's.
ROUTES = {
    "GET /healthz": ("anyone", 200),
    "GET /readyz": ("anyone", 200),
    "GET /metrics": ("submitter", 200),
    "GET /api/v1/workers": ("submitter", 200),
    "POST /api/v1/references": ("maintainer", 200),
    "GET /api/v1/references": ("public", 200),
    "GET /api/v1/references/{name}": ("public", 200),
    "GET /api/v1/references/{name}/source": ("submitter", 200),
    "GET /api/v1/references/{name}/leaderboard": ("public", 200),
    "POST /api/v1/references/{name}/rejudge": ("maintainer", 202),
    "PUT /api/v1/references/{name}/withdrawal": ("maintainer", 200),
    "DELETE /api/v1/references/{name}/withdrawal": ("maintainer", 200),
    "POST /api/v1/submissions": ("submitter", 202),
    "POST /api/v1/submissions/batch": ("submitter", 202),
    "POST /api/v1/submissions/wait": ("submitter", 200),
    "GET /api/v1/submissions": ("public", 200),
    "GET /api/v1/submissions/export": ("submitter", 200),
    "GET /api/v1/submissions/{submission_id}": ("public", 200),
    "GET /api/v1/submissions/{submission_id}/events": ("public", 200),
    "GET /api/v1/submissions/{submission_id}/source": ("owner", 200),
    "GET /api/v1/submissions/{submission_id}/reference": ("submitter", 200),
    "GET /api/v1/submissions/{submission_id}/rulings": ("owner", 200),
    "POST /api/v1/submissions/{submission_id}/cancel": ("owner", 409),
    "PUT /api/v1/submissions/{submission_id}/disqualification": ("maintainer", 200),
    "DELETE /api/v1/submissions/{submission_id}/disqualification": ("maintainer", 200),
    "POST /api/v1/evaluate": ("submitter", 200),
    "GET /api/v1/evaluate/{submission_id}": ("submitter", 200),
    "POST /api/v1/suites": ("maintainer", 200),
    "GET /api/v1/suites": ("public", 200),
    "GET /api/v1/suites/{name}": ("public", 200),
    "GET /api/v1/suites/{name}/leaderboard": ("public", 200),
    "POST /api/v1/suites/{name}/runs": ("submitter", 201),
    "GET /api/v1/runs/{run_id}": ("public", 200),
    "PUT /api/v1/runs/{run_id}/kernels/{number}": ("owner or nobody", 200),
    "POST /api/v1/runs/{run_id}/cancel": ("owner", 200),
    "POST /api/v1/tokens": ("submitter", 201),
    "GET /api/v1/tokens": ("submitter", 200),
    "DELETE /api/v1/tokens/{token_id}": ("owner or admin", 200),
    "GET /api/v1/users": ("admin", 200),
    "PATCH /api/v1/users/{name}": ("admin", 200),
    "DELETE /api/v1/users/{name}": ("admin", 200),
}


def test_the_table_of_roles_names_every_route(desk):
    paths = desk.http.get("/openapi.json").json()["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == set(ROUTES)


@pytest.mark.parametrize("public", [False, True])
def test_every_route_against_every_role(desk, ref, public):
    desk.service.settings.public = public
    owner, _ = desk.user("owner"), desk.user("leaver")
    desk.admin.register(ref, code("x = 2"))
    names = {"submission_id": desk.judged(owner, ref), "token_id": owner.create_token().id}
    suite, run = desk.suite_and_run(owner, ref)
    names |= {"run_id": run["id"], "number": 0}
    bodies = {
        "POST /api/v1/evaluate": {"json": {"reference": "x = 1", "kernel": ""}},
        "POST /api/v1/suites": {"json": suite},
        "POST /api/v1/suites/{name}/runs": {"json": run["request"] | {"label": "another"}},
        "PUT /api/v1/runs/{run_id}/kernels/{number}": UPLOAD,
        "POST /api/v1/references": {"data": {"name": ref}, "files": {"file": ("r.py", "x = 2")}},
        "POST /api/v1/submissions": {"data": {"reference": ref}, **UPLOAD},
        "POST /api/v1/submissions/batch": {"data": {"reference": ref}, **UPLOAD},
        "POST /api/v1/submissions/wait": {"json": {"ids": [names["submission_id"]]}},
        "PUT /api/v1/submissions/{submission_id}/disqualification": {"json": {"reason": "why"}},
        "POST /api/v1/tokens": {"json": {}},
        "PATCH /api/v1/users/{name}": {"json": {"role": "submitter"}},
    }
    callers = [
        ("public" if public else "anyone", {}),
        ("public" if public else "anyone", {"Cookie": f"kernelgate_session={TOKEN}"}),
        ("anyone", bearer("wrong")),
        ("submitter", desk.user("other").headers),
        ("owner", owner.headers),
        ("maintainer", desk.user("keeper", "maintainer").headers),
        ("admin", bearer(TOKEN)),
    ]
    with httpx.Client(base_url=desk.url) as http:
        for route, (least, success) in ROUTES.items():
            method, path = route.format(name="leaver" if "users" in route else ref, **names).split()
            allowed = least.split(" or ") if " or " in least else LEVELS[LEVELS.index(least) :]
            for level, headers in callers:
                expected = success if level in allowed else 401 if level in ("anyone", "public") else 403
                status = http.request(method, path, headers=headers, **bodies.get(route, {})).status_code
                assert status == expected, (route, level)


def test_users_manage_their_own_tokens_and_no_others(desk):
    user = desk.user("rotating")
    made = user.create_token(label="laptop")
    assert [(token.user, token.label) for token in user.tokens()] == [("rotating", ""), ("rotating", "laptop")]
    assert made.token not in desk.http.get("/api/v1/tokens").text
    for refused in (
        lambda: user.create_token("newcomer"),
        lambda: user.create_token(role="admin"),
        lambda: user.tokens("admin"),
    ):
        with pytest.raises(ServiceError, match="needs the role admin"):
            refused()
    with Client(desk.url, made.token) as laptop:
        assert len(laptop.tokens()) == 2
        user.revoke_token(made.id)
        with pytest.raises(ServiceError, match="not valid"):
            laptop.tokens()
    assert len(user.tokens()) == 1


def test_a_role_changes_at_once_and_the_service_keeps_an_admin(desk):
    user = desk.user("promoted")
    desk.admin.set_role("promoted", "admin")
    assert ("promoted", "admin") in [(one.name, one.role) for one in user.users()]
    with pytest.raises(ServiceError, match="stays an admin"):
        user.set_role("admin", "submitter")
    with pytest.raises(ServiceError, match="KERNELGATE_ADMIN_TOKEN"):
        user.revoke_token(user.tokens("admin")[0].id)


def test_others_see_the_verdict_and_nothing_that_could_quote_the_source(desk, ref):
    desk.service.settings.public = True
    secret = "my_trick"
    numbers = Mismatch(tensor="output", index=[0], actual="3", expected="2", allowed="0", wrong_elements=1, elements=1)
    quoting = {
        **dict.fromkeys(("log", "reason", "replay"), secret),
        **{name: [secret] for name in ("notes", "warnings")},
        "findings": [
            Finding(kind="raised", message=secret, file=secret, line=3),
            Finding(kind="wrong_value", message="output[0] is 3, expected 2", mismatch=numbers),
        ],
        "structure": Structure(divergence=Divergence(message=secret), unknown_ops=[secret]),
        "coverage": Coverage(cases_checked=7, not_checked=[secret]),
        "peer": Peer(format="GPU MODE", rule="its checker", passed=False, message=secret, reduced=True),
        "rival": Rival(name="old.py", verdict="failed", reason=secret),
    }
    id = desk.judged(desk.user("owner"), ref, "failed", **quoting)
    for reader in (desk.user("owner"), desk.user("keeper", "maintainer")):
        record = reader.submission(id)
        assert (record.report.model_dump_json().count(secret), record.redacted) == (12, False)

    other = desk.user("other").headers
    addresses = [f"/{id}", f"/{id}/events", f"?reference={ref}&reports=true"]
    seen = [httpx.get(f"{desk.url}/api/v1/submissions{address}") for address in addresses]
    addresses += [f"/export?reference={ref}", f"/export?reference={ref}&format=csv"]
    seen += [desk.http.get(f"/api/v1/submissions{address}", headers=other) for address in addresses]
    seen.append(desk.http.post("/api/v1/submissions/wait", json={"ids": [id]}, headers=other))
    assert [(secret in response.text, "raised" in response.text) for response in seen] == [(False, True)] * 9
    shown = Report.model_validate(seen[0].json()["report"])
    assert (shown.findings[1].message, shown.coverage.cases_checked) == ("output[0] is 3, expected 2", 7)
    assert (shown.peer.passed, shown.peer.reduced) == (False, True)
    assert httpx.get(f"{desk.url}/api/v1/references/{ref}").json()["screening"]["warnings"] == []


def test_a_private_submission_exists_only_for_its_owner_and_admins(desk, ref):
    owner, keeper = desk.user("owner"), desk.user("keeper", "maintainer")
    hidden = desk.judged(owner, ref, speedup=(2, 2, 2), options={"private": True, "equivalence": "bitwise"})
    unlisted = desk.judged(owner, code("y = 1", "refs/own.py"))
    for id in (hidden, unlisted):
        assert owner.submission(id).private and desk.admin.submission(id).private
        with pytest.raises(ServiceError, match="there is no submission"):
            keeper.submission(id)
    assert {hidden, unlisted}.isdisjoint(record.id for record in keeper.submissions(user="owner"))
    assert owner.leaderboard(ref, every=True, hardware="cpu").entries == []
    assert owner.submission(unlisted).reference == "own.py"
    assert all(record.name[0].isalnum() for record in desk.admin.references())
    with pytest.raises(ServiceError, match="needs private"):
        owner.submit(ref, code(), equivalence="numeric")


def test_a_rival_must_be_one_whose_source_the_caller_may_read(desk, ref):
    theirs = desk.judged(desk.user("owner"), ref)
    with pytest.raises(ServiceError, match="reading the source is for"):
        desk.user("other").submit(ref, code(), against=theirs)
    assert desk.claim() is None
