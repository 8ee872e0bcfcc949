"""Every page against every role, on a private service and on a public one; sessions; forged forms."""

import re
from datetime import timedelta

import httpx
import pytest

from kernelgate_app.store import users
from kernelgate_app.store.models import PageSession, Submission, now
from kernelgate_app.web import sessions
from kernelgate_app.web import site as mounting
from kernelgate_app.web.access import COOKIE
from tests.app.web import samples

EVERYONE = (None, "stranger", "owner", "maintainer", "admin")
# The least that each needs. "reader" is anyone on a public service, and otherwise anyone signed in.
PAGES = {
    "/signin": None,
    "/docs": None,
    "/": "reader",
    "/submissions": "reader",
    "/submissions/{submission_id}": "reader",
    "/compare": "reader",
    "/suites": "reader",
    "/suites/{name}": "reader",
    "/runs/{run_id}": "reader",
    "/references/{name}": "reader",
    "/references/{name}/badge.svg": "reader",
    "/references/{name}/starter.py": "stranger",
    "/references/{name}/source": "stranger",
    "/submit": "stranger",
    "/tokens": "stranger",
    "/submissions/{submission_id}/source": "owner",
    "/register": "maintainer",
}
FORMS = {
    "/signout": "stranger",
    "/submit": "stranger",
    "/tokens": "stranger",
    "/compare": "owner",
    "/submissions/{submission_id}/cancel": "owner",
    "/runs/{run_id}/cancel": "owner",
    "/tokens/{token_id}/revoke": "owner",
    "/register": "maintainer",
    "/references/{name}/rejudge": "maintainer",
    "/references/{name}/restore": "maintainer",
    "/references/{name}/withdraw": "maintainer",
    "/users/{name}/role": "admin",
    "/users/{name}/remove": "admin",
    "/submissions/{submission_id}/disqualify": "maintainer",
    "/submissions/{submission_id}/reinstate": "maintainer",
}


@pytest.fixture(scope="module")
def judged(site):
    return [site.add(report) for report in (samples.failed("quoted-secret"), samples.passed(words="quoted-secret"))]


def status_for(user, least, success):
    return success if EVERYONE.index(user) >= EVERYONE.index(least) else 403 if user else 401


def form_for(site, route):
    """A request that would succeed, on rows of its own."""
    id = site.add(None if route.endswith("cancel") else samples.passed())
    site.register(name := f"new-{id}")
    site.new_token(name)
    path = route.format(name=name, submission_id=id, token_id=site.new_token("owner").id, run_id=site.add_run())
    fields = {"reference": "double", "name": "other", "code": "x = 1", "reason": "why", "id": id, "against": id}
    return path, fields | {"which": "errors", "role": "submitter" if "users" in route else ""}


def test_the_tables_name_every_route():
    routes = {
        (method, route.path) for pages in mounting.PAGES for route in pages.router.routes for method in route.methods
    }
    assert routes == {("GET", path) for path in PAGES} | {("POST", path) for path in [*FORMS, "/signin"]}


@pytest.mark.parametrize("is_public", [False, True])
@pytest.mark.parametrize("user", EVERYONE)
def test_each_page_shows_a_role_only_what_it_may_see(site, judged, monkeypatch, user, is_public):
    monkeypatch.setattr(site.settings, "public", is_public)
    client, seen = site.client(user), ""
    run_id = site.add_run(samples.failed("quoted-secret"), suite="double")
    for route, least in PAGES.items():
        least = (None if is_public else "stranger") if least == "reader" else least
        for id in judged if "{submission_id}" in route else [""]:
            response = client.get(route.format(submission_id=id, name="double", run_id=run_id), params={"id": judged})
            assert response.status_code == status_for(user, least, 200), route
            assert "unsafe" not in (policy := response.headers["content-security-policy"])
            assert policy.startswith("default-src 'none'")
            seen += response.text
    is_trusted = user in ("owner", "maintainer", "admin")
    assert ("kernel-secret" in seen, "quoted-secret" in seen) == (is_trusted, is_trusted)
    assert ("reference-secret" in seen) == (user is not None)


@pytest.mark.parametrize("user", EVERYONE)
def test_each_form_needs_its_role_even_on_a_public_service(site, public, user):
    client = site.client(user)
    for route, least in reversed(FORMS.items()):
        least = "admin" if route.endswith("revoke") and user == "maintainer" else least
        path, data = form_for(site, route)
        response = client.post(path, data=data | {"csrf": client.csrf} | ({"role": user} if user == "admin" else {}))
        assert response.status_code == status_for(user, least, 201 if route == "/tokens" else 303), route


@pytest.mark.parametrize("route", FORMS)
def test_a_forged_form_is_refused_and_changes_nothing(site, route):
    client, other = site.client("admin"), site.client("admin")
    path, data = form_for(site, route)
    data["role"] = "admin"

    def state():
        with site.database() as session:
            rows = session.query(Submission.id, Submission.status, Submission.disqualification).all()
            return rows, users.list_tokens(session, users.find(session, "admin")), session.query(PageSession).count()

    before = state()
    for proof in ("", "é", other.csrf):
        assert client.post(path, data=data | {"csrf": proof}).status_code == 403
    for header in ({"Sec-Fetch-Site": "same-site"}, {"Origin": "http://other.test"}, {"Origin": "null"}):
        assert client.post(path, data=data | {"csrf": client.csrf}, headers=header).status_code == 403
    assert state() == before
    assert client.post(path, data=data | {"csrf": client.csrf}, headers={"Origin": site.url}).status_code in (201, 303)


def test_a_private_submission_exists_only_for_its_owner_and_admins(site, public):
    id = site.add(samples.passed(99), name="hidden.py", private=True)
    for user in EVERYONE:
        client, may = site.client(user), user in ("owner", "admin")
        assert client.get(f"/submissions/{id}").status_code == (200 if may else 404)
        assert client.get("/compare", params={"id": [id, id]}).status_code == (200 if may else 404)
        assert ("hidden.py" in client.get("/").text + client.get("/submissions").text) == may
        assert "99.00" not in client.get("/references/double").text + client.get("/references/double/badge.svg").text


def test_pages_take_the_bearer_header_and_the_api_takes_no_cookie(site, judged):
    path = f"{site.url}/submissions/{judged[1]}"
    assert "kernel-secret" in httpx.get(path, headers={"Authorization": f"Bearer {site.tokens['owner']}"}).text
    assert site.client("owner").get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert site.client("owner").get(f"/api/v1/submissions/{judged[1]}").status_code == 401


def test_the_cookie_is_guarded_and_is_not_the_token(site):
    cookie = site.client().get("/signin", params={"token": site.tokens["owner"]}).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and site.tokens["owner"] not in cookie
    assert site.client().get("/", headers={"Cookie": f"{COOKIE}={site.tokens['owner']}"}).status_code == 401


@pytest.mark.parametrize("ending", ["signing out", "revoking", "age", "newer sessions"])
def test_a_copy_of_the_cookie_stops_working_after(site, monkeypatch, ending):
    made = site.new_token("owner")
    client, copy = site.client(token=made.token), site.client()
    copy.cookies.update(client.cookies)
    assert copy.get("/").status_code == 200
    if ending == "age":
        monkeypatch.setattr(sessions, "now", lambda: now() + sessions.LIFETIME + timedelta(seconds=1))
    elif ending == "newer sessions":
        monkeypatch.setattr(sessions, "MOST_PER_TOKEN", 1)
        site.client(token=made.token)
    else:
        client.post("/signout" if ending == "signing out" else f"/tokens/{made.id}/revoke", data={"csrf": client.csrf})
    assert copy.get("/").status_code == 401


def test_another_site_cannot_sign_a_visitor_in(site):
    client, elsewhere, token = site.client(), {"Sec-Fetch-Site": "cross-site"}, {"token": site.tokens["owner"]}
    assert client.post("/signin", data=token, headers=elsewhere).status_code == 403
    assert "sign you in as <b>owner</b>" in client.get("/signin", params=token, headers=elsewhere).text
    assert not client.cookies


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [("/submissions?state=failed",) * 2, *((bad, "/") for bad in ("//a.test", "/\\a.test", "http://a.test", "/\t/a"))],
)
def test_signing_in_returns_only_to_this_site(site, wanted, reached):
    response = site.client().post("/signin", data={"token": site.tokens["owner"], "next": wanted})
    assert response.headers["location"] == reached


def test_a_new_token_is_shown_once_and_works(site):
    admin = site.client("admin")
    made = admin.post("/tokens", data={"csrf": admin.csrf, "user": "sweep", "role": "maintainer", "label": "nightly"})
    token = re.search(r"kg_[\w-]+", made.text)[0]
    assert site.client(token=token).get("/register").status_code == 200
    assert token not in (listed := admin.get("/tokens").text) and "nightly" in listed
    stranger = site.client("stranger")
    assert "nightly" not in stranger.get("/tokens").text
    assert stranger.post("/tokens", data={"csrf": stranger.csrf, "role": "admin"}).status_code == 403
