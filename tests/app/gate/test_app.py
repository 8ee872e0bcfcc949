"""The GitHub App, from a webhook to a check run and a comment."""

import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from kernelgate.model.errors import UsageError
from kernelgate_app.github import missed, settings
from kernelgate_app.github.remote import App
from tests.app.gate.github import NAME, signed
from tests.app.gate.repositories import ALSO_RIGHT, CHECK, REFERENCE
from tests.support.servers import TOKEN
from tests.support.snippets import RIGHT, WRONG

KERNEL = "kernels/double.py"
EVEN = {"value": 1.01, "low": 0.97, "high": 1.04}


def test_a_pull_request_gets_one_check_run_and_one_comment(server, github, repo):
    head = repo.commit({KERNEL: ALSO_RIGHT})
    assert server.http.post("/github/webhook", **github.open()).status_code == 202
    assert github.requests == []
    server.work()
    assert github.conclusions == [None] and "1 pending" in github.comment
    (submission,) = server.submissions()
    assert (server.text_of(submission.digest), server.text_of(submission.rival_digest)) == (ALSO_RIGHT, RIGHT)

    rival = {"name": KERNEL, "verdict": "passed", "speedup": EVEN}
    server.judge(speedup={"value": 2, "low": 1.9, "high": 2.1}, rival=rival, equivalence={"numeric": "holds"})
    (run,) = github.check_runs
    assert (run["name"], run["head_sha"], run["conclusion"]) == ("kernelgate", head, "success")
    row = "| `double` | ✅ passed | numeric holds | 2.00x (1.90 to 2.10), faster | 1.01x (0.97 to 1.04), no measurable"
    assert row in github.comment and row in run["output"]["summary"]
    asked = len(github.requests)
    server.wait(10_000)
    assert len(github.requests) == asked


def test_a_failure_is_shown_on_its_line_with_a_case_a_replay_and_a_link(server, github, repo):
    repo.commit({KERNEL: WRONG})
    server.hear(github.open())
    finding = {"kind": "raised", "message": "it broke", "file": "double.py", "line": 2, "shrunk": True}
    server.judge("failed", findings=[finding | {"case": {"point": {"n": 3}, "seed": 1}}], log="<b>printed</b>")
    (run,) = github.check_runs
    (note,) = run["annotations"]
    assert (run["conclusion"], note["path"], note["start_line"]) == ("failure", KERNEL, 2)
    assert "smallest failing case  n=3" in github.comment
    assert f"kernelgate check double --base {repo.git('rev-parse', 'main')[:12]} --seed 7" in github.comment

    link = github.comment.partition("[Full report](https://gate.example")[2].partition(")")[0]
    page = server.http.get(link)
    assert "it broke" in page.text and page.headers["content-type"].startswith("text/plain")
    for wrong in (f"/github/reports/{'0' * 32}/0", link[:-1] + "1", link[:-1] + "-1", "/github/reports/%00"):
        assert server.http.get(wrong).status_code == 404


@pytest.mark.parametrize("verdict", ["inconclusive", "error"])
def test_what_was_not_shown_is_not_a_success(server, github, repo, verdict):
    repo.commit({KERNEL: ALSO_RIGHT})
    server.hear(github.open())
    server.judge(verdict, reason="it needs a GPU")
    assert github.conclusions == ["failure"] and "it needs a GPU" in github.comment


def test_rules_and_references_come_from_the_tip_of_the_base(server, github, repo):
    lax = REFERENCE + "TOLERANCE = {'atol': 1e9}\n"
    repo.commit({KERNEL: WRONG, "refs/double.py": lax, "kernelgate.toml": CHECK + "benchmark = false\n"})
    opened = github.open()
    repo.commit_on_main(
        {"kernelgate.toml": CHECK + 'equivalence = "bitwise"\nhardware = "big"\nentry = "double:kernel"'}
    )
    server.hear(opened)
    required, proposed = server.submissions()
    assert (required.equivalence, required.hardware_wanted, required.entry) == ("bitwise", "big", "double:kernel")
    assert [server.text_of(row.reference.digest) for row in (required, proposed)] == [REFERENCE, lax]
    server.judge()
    assert "2 pending" in github.comment
    server.wait(30)
    assert github.conclusions == [None] and "1 pending, 1 passed" in github.comment
    server.judge("failed", hardware="big")
    assert github.conclusions == ["failure"]
    assert "`refs/double.py` is a reference, and is changed" in github.comment
    assert "`double` is altered in kernelgate.toml: benchmark" in github.comment


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"kernelgate.toml": CHECK + "equivalance = 'bitwise'"}, "unknown key 'equivalance'"),
        ({KERNEL: None}, "kernels/double.py does not exist"),
        ({"kernelgate.toml": CHECK.replace("refs/double.py", "absent")}, "no reference absent is registered"),
    ],
)
def test_a_change_that_cannot_be_judged_fails_and_says_why(server, github, repo, files, words):
    repo.commit(files)
    server.hear(github.open())
    assert github.conclusions == ["failure"] and words in github.comment
    assert words in github.check_runs[0]["annotations"][0]["message"]


def test_a_list_of_files_that_is_cut_short_fails(server, github, repo):
    github.truncates = True
    server.hear(github.open())
    assert github.conclusions == ["failure"] and "more files than GitHub lists" in github.comment


def test_an_unrelated_change_passes_without_a_comment_or_an_approval(server, github, repo):
    repo.commit({"README.md": "More\n"})
    server.hear(github.open(fork=True))
    assert (github.conclusions, github.bot_comments(), server.submissions()) == (["success"], [], [])


def test_a_repository_with_no_checks_hears_nothing(server, github, repo):
    repo.commit_on_main({"kernelgate.toml": None})
    repo.commit({KERNEL: WRONG})
    server.hear(github.open())
    assert (github.check_runs, github.comments) == ([], [])


@pytest.mark.parametrize("author", [{"fork": True}, {"association": "FIRST_TIME_CONTRIBUTOR"}])
def test_a_stranger_waits_for_a_maintainer_at_each_commit(server, github, repo, author):
    head = repo.commit({KERNEL: ALSO_RIGHT})
    server.hear(github.open(**author))
    assert github.conclusions == ["action_required"] and f"/kernelgate run {head}" in github.comment
    server.hear(github.say("author", "/kernelgate run"), github.say("triager", "/kernelgate run"))
    server.hear(github.say("maintainer", "> /kernelgate run\n\nNot yet."), github.rerun("check_run", head))
    assert server.submissions() == [] and set(github.conclusions) == {"action_required"}

    server.hear(approval := github.say("maintainer", "/kernelgate run\r\nThanks"))
    server.judge()
    assert github.conclusions[-1] == "success"
    server.hear(github.push({KERNEL: WRONG}), approval, signed("issue_comment", approval["content"]))
    assert github.conclusions[-1] == "action_required" and len(server.submissions()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("order", ["push first", "comment first", "push lost", "short hash"])
def test_a_push_just_after_the_approval_is_not_approved(server, github, repo, order):
    repo.commit({KERNEL: ALSO_RIGHT})
    server.hear(github.open(fork=True))
    sneaked = repo.commit({KERNEL: WRONG})
    approval = github.say("maintainer", "/kernelgate run " + (sneaked[:7] if order == "short hash" else ""))
    push = github.push(sneaked)
    for webhook in {"push first": [push, approval], "push lost": [approval]}.get(order, [approval, push]):
        server.hear(webhook)
    assert server.submissions() == [] and sneaked in github.comment
    server.hear(github.say("maintainer", f"/kernelgate run {repo.git('rev-parse', 'change~')}"))
    assert server.submissions() == []
    server.hear(github.say("maintainer", f"/kernelgate run {sneaked}"))
    assert len(server.submissions()) == 1


def test_a_push_or_a_closing_cancels_older_work(server, github, repo):
    repo.commit({KERNEL: WRONG})
    server.hear(github.open())
    server.hear(github.push({KERNEL: ALSO_RIGHT}))
    assert [row.status for row in server.submissions()] == ["cancelled", "queued"]
    server.hear(github.change("closed"))
    assert github.conclusions == ["cancelled", "cancelled"] and "kernelgate: cancelled" in github.comment
    server.hear(github.change("reopened"))
    server.judge()
    assert github.conclusions == ["cancelled", "cancelled", "success"] and "1 passed" in github.comment


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["check_run", "check_suite"])
def test_a_rerun_judges_the_head_again_and_no_older_commit(server, github, repo, kind):
    older = repo.commit({KERNEL: WRONG})
    server.hear(github.open())
    server.hear(github.push({KERNEL: ALSO_RIGHT}))
    server.judge("error", reason="a worker died")
    server.hear(github.rerun(kind, older))
    server.hear(github.rerun(kind, repo.git("rev-parse", "change")))
    server.judge()
    assert github.conclusions == ["cancelled", "failure", "success"]


def test_a_pass_against_another_branch_does_not_count_for_the_default_one(server, github, repo):
    repo.commit({"kernelgate.toml": CHECK.replace("kernels/double.py", "decoy.py"), "decoy.py": RIGHT})
    repo.git("branch", "lax/one")
    repo.commit({KERNEL: WRONG})
    server.hear(github.open(base="lax/one"))
    github.pulls[1]["base"]["ref"] = "main"
    server.hear(github.change("edited", changes={"base": {"ref": {"from": "lax/one"}}}))
    server.judge("failed")
    shown = [(run["name"], run["conclusion"]) for run in github.check_runs]
    assert shown == [("kernelgate (lax/one)", "success"), ("kernelgate", "failure")]


@pytest.mark.slow
def test_a_check_that_no_worker_takes_ends_as_an_error(start, github, repo, monkeypatch):
    monkeypatch.setenv("KERNELGATE_GITHUB_DEADLINE_MINUTES", "0.000001")
    repo.commit({KERNEL: ALSO_RIGHT})
    (server := start()).hear(github.open())
    server.wait(60)
    assert github.conclusions == ["failure"] and "no worker finished it" in github.comment
    assert server.submissions()[0].status == "cancelled"


@pytest.mark.slow
@pytest.mark.parametrize("reference", ["refs/double.py", "double"])
def test_a_repositorys_code_is_kept_from_the_servers_other_users(start, github, repo, reference):
    server, admin = start(public=True), {"Authorization": f"Bearer {TOKEN}"}
    server.http.post("/api/v1/references", data={"name": "double"}, files={"file": ("r.py", REFERENCE)}, headers=admin)
    made = server.http.post("/api/v1/tokens", json={"user": "other", "role": "maintainer"}, headers=admin)
    other = {"Authorization": f"Bearer {made.json()['token']}"}
    repo.commit_on_main({"kernelgate.toml": CHECK.replace("refs/double.py", reference)})
    repo.commit({KERNEL: ALSO_RIGHT})
    server.hear(github.open())
    server.judge()
    (row,) = server.submissions()
    assert github.conclusions == ["success"]
    assert server.http.get(f"/api/v1/submissions/{row.id}", headers=admin).status_code == 200
    for headers in (other, {}):
        for path in (f"/api/v1/submissions/{row.id}", f"/submissions/{row.id}"):
            assert server.http.get(path, headers=headers).status_code in (401, 404)
        assert row.id not in server.http.get("/", headers=headers).text
    assert server.http.get("/api/v1/references/double/leaderboard", headers=admin).json()["entries"] == []
    listed = server.http.get("/api/v1/references", headers=other).json()["references"]
    assert [record["name"] for record in listed] == ["double"]


def test_only_signed_events_of_allowed_repositories_are_stored(server, github):
    def status(webhook, **headers):
        return server.http.post(
            "/github/webhook", content=webhook["content"], headers=webhook["headers"] | headers
        ).status_code

    opened = github.open()
    for signature in ("", "sha256=" + "0" * 64, "é".encode()):
        assert status(opened, **{"X-Hub-Signature-256": signature}) == 401
    assert status(opened | {"content": opened["content"] + b" "}) == 401
    assert status(opened, **{"X-GitHub-Delivery": ""}) == 400
    for body in (b"payload=%7B", b"[]", b'{"action": "opened"}', b"[" * 100_000):
        assert status(signed("pull_request", body)) == 400
    assert status(signed("ping", b'{"zen": "x"}')) == 200
    assert status(signed("pull_request", opened["content"].replace(b"example/kernels", b"example2/kernels"))) == 200
    assert not server.bot.take_turn()
    assert [status(opened), status(opened)] == [202, 200]


@pytest.mark.slow
def test_a_payload_may_be_as_large_as_github_sends(start, github):
    server, payload = start(max_upload_mb=1), json.loads(github.open()["content"])
    for size, status in ((24_900_000, 202), (27_000_000, 413)):
        body = json.dumps(payload | {"padding": "x" * size}).encode()
        assert server.http.post("/github/webhook", **signed("pull_request", body)).status_code == status


@pytest.mark.parametrize(
    ("name", "value"),
    [("APP_ID", ""), ("WEBHOOK_SECRET", "short"), ("REPOSITORIES", "*/*"), ("PRIVATE_KEY", "-----BEGIN nothing")],
)
def test_a_bad_setting_stops_the_server_and_is_named(start, monkeypatch, name, value):
    monkeypatch.setenv(settings.PREFIX + name, value)
    with pytest.raises(UsageError, match=settings.PREFIX + name):
        start()


def test_a_server_with_no_app_says_so(start, github, monkeypatch):
    for name in [name for name in os.environ if name.startswith(settings.PREFIX)]:
        monkeypatch.delenv(name)
    answer = start().http.post("/github/webhook", **github.open())
    assert answer.status_code == 404 and "no GitHub App" in answer.text


def test_a_merge_group_gets_a_check_run_and_no_comment(server, github, repo):
    head = repo.commit({KERNEL: ALSO_RIGHT})
    server.hear(github.queue(head))
    server.judge()
    assert [(run["name"], run["head_sha"], run["conclusion"]) for run in github.check_runs] == [
        ("kernelgate", head, "success")
    ]
    dropped = repo.commit({KERNEL: WRONG})
    server.hear(github.queue(dropped))
    server.hear(github.queue(dropped, "destroyed"))
    assert github.conclusions == ["success", "cancelled"] and github.comments == []


def test_a_private_member_needs_no_approval(server, github, repo):
    repo.commit({KERNEL: ALSO_RIGHT})
    opened = github.open(association="NONE")
    github.pulls[1]["user"] = {"login": "maintainer"}
    server.hear(opened)
    assert len(server.submissions()) == 1


def test_a_reports_link_shows_no_log_and_ends_with_the_pull_request(server, github, repo):
    repo.commit({KERNEL: WRONG})
    server.hear(github.open())
    server.judge("failed", log="a line of the source")
    link = github.check_runs[0]["details_url"].removeprefix("https://gate.example")
    shown = server.http.get(link).text
    assert "wrong_value" in shown and "a line of the source" not in shown
    server.hear(github.change("closed"))
    assert server.http.get(link).status_code == 404


def test_webhooks_that_no_server_took_are_asked_for_again(server, github):
    def delivery(id, guid, status, event="pull_request", days=0):
        at = f"{datetime.now(UTC) - timedelta(days=days):%Y-%m-%dT%H:%M:%SZ}"
        return {"id": id, "guid": guid, "status_code": status, "event": event, "delivered_at": at}

    github.deliveries = [delivery(7, "a", 502), delivery(6, "b", 202), delivery(5, "b", 0), delivery(4, "c", 0)]
    github.deliveries += [delivery(3, "d", 401), delivery(2, "e", 0, "ping"), delivery(1, "f", 0, days=4)]
    missed.ask_again(App(server.bot.settings))
    assert github.redelivered == [4, 7]


def test_a_renamed_repository_is_followed_on_githubs_own_host_alone(server, github, repo):
    repo.commit({KERNEL: ALSO_RIGHT})
    github.fail("GET .*/pulls/1", 301, headers={"Location": f"{github.url}/repos/{NAME}/pulls/1"})
    server.hear(github.open())
    assert len(server.submissions()) == 1
    github.fail("GET .*/pulls/1", 301, headers={"Location": github.url.removesuffix("/api/v3") + "/elsewhere"})
    server.hear(github.push({KERNEL: WRONG}))
    assert len(server.submissions()) == 1 and not github.sent("elsewhere")
