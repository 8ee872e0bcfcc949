"""No post is lost or doubled, and a stale one never replaces a newer one."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.app.gate.repositories import ALSO_RIGHT
from tests.support.snippets import WRONG

KERNEL = "kernels/double.py"
WRITES = ["POST .*/check-runs", "PATCH .*/check-runs", "POST .*/comments", "PATCH .*/comments"]


@pytest.fixture(autouse=True)
def _a_change(repo):
    repo.commit({KERNEL: WRONG})


def findings(count):
    return [{"kind": "raised", "message": f"number {n}"} for n in range(count)]


def settle(server):
    for _ in range(4):
        server.wait(1000)


@pytest.mark.parametrize(("when", "status"), [("before", 500), ("after", 502), ("after", None)])
def test_each_write_may_fail_before_or_after_it_is_carried_out(server, github, when, status):
    for write in WRITES:
        github.fail(write, status, when=when)
    server.hear(github.open())
    settle(server)
    server.judge("failed", findings=findings(120))
    settle(server)
    (run,) = github.check_runs
    assert run["conclusion"] == "failure" and "1 failed" in github.comment
    assert [note["message"] for note in run["annotations"]] == [f"number {n}" for n in range(120)]


@pytest.mark.slow
@pytest.mark.parametrize("write", ["POST .*/check-runs", "POST .*/comments", "PATCH .*/comments"])
def test_a_write_that_lands_after_newer_ones_is_corrected(server, github, write):
    github.fail(write, 504, when="late")
    server.hear(github.open())
    server.judge("failed")
    server.hear(github.push({KERNEL: ALSO_RIGHT}))
    assert len(github.held) == 1
    github.land_late()
    settle(server)
    assert "1 pending" in github.comment
    assert [run["head_sha"] for run in github.check_runs if "conclusion" not in run] == [github.pulls[1]["head"]["sha"]]


def test_an_expired_token_is_replaced_at_once(server, github):
    server.hear(github.open())
    assert len(github.sent("access_tokens")) == 1
    github.tokens.clear()
    server.judge()
    assert github.conclusions == ["success"] and len(github.sent("access_tokens")) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (403, {"Retry-After": 300, "x-ratelimit-remaining": 0, "x-ratelimit-reset": 1}, 300),
        (403, {"x-ratelimit-remaining": 0}, 1800),
        (403, {}, 60),
        (429, {}, 60),
    ],
)
def test_a_rate_limit_silences_the_installation_on_every_server(start, github, status, headers, seconds):
    server, other = start(), start()
    headers = {"x-ratelimit-reset": int(time.time()) + 1800} | headers
    github.fail("POST .*/comments", status, headers=headers, message="You have exceeded a secondary rate limit")
    server.hear(github.open())
    asked = len(github.requests)
    other.hear(github.open(2))
    other.wait(seconds - 20)
    assert len(github.requests) == asked
    other.wait(21)
    assert len(github.bot_comments(1)) == len(github.bot_comments(2)) == 1


def test_a_refused_post_holds_up_no_other_and_is_sent_once_it_is_allowed(server, github):
    github.fail("POST .*/check-runs", 403, message="Resource not accessible by integration", times=100)
    server.hear(github.open())
    server.judge()
    assert github.check_runs == [] and "1 passed" in github.comment
    github.mend()
    settle(server)
    assert github.conclusions == ["success"]


def test_a_result_that_was_never_posted_does_not_follow_a_newer_one(server, github):
    github.fail("POST .*/check-runs", 403, times=2)
    server.hear(github.open())
    server.judge()
    server.hear(github.say("maintainer", "/kernelgate run"))
    server.judge("failed")
    settle(server)
    assert github.conclusions == ["failure"]


@pytest.mark.slow
def test_an_outage_and_a_restart_lose_nothing(start, github):
    server = start()
    github.fail(".", 503, times=1000)
    server.hear(github.open())
    settle(server)
    assert len(github.requests) == 5
    github.mend()
    start().wait(1000)
    start().judge()
    assert github.conclusions == ["success"] and "1 passed" in github.comment


def test_deliveries_in_any_order_and_number_give_one_run_of_the_last_commit(server, github):
    webhooks = [github.open(), github.push({KERNEL: WRONG + "\n"}), github.change("closed"), github.change("reopened")]
    webhooks = [*webhooks, github.push({KERNEL: ALSO_RIGHT})] * 2
    random.Random(0).shuffle(webhooks)
    for webhook in webhooks:
        server.hear(webhook)
    server.judge()
    assert [server.text_of(row.digest) for row in server.submissions()] == [ALSO_RIGHT]
    assert github.conclusions == ["success"] and "1 passed" in github.comment


@pytest.mark.slow
def test_a_push_is_not_lost_while_the_api_still_shows_the_commit_before_it(server, github):
    server.hear(github.open())
    before = github.pulls[1] | {"head": dict(github.pulls[1]["head"])}
    push = github.push({KERNEL: ALSO_RIGHT})
    after, github.pulls[1] = github.pulls[1], before
    server.hear(push)
    github.pulls[1] = after
    server.judge()
    assert github.check_runs[-1]["head_sha"] == after["head"]["sha"]


@pytest.mark.slow
@pytest.mark.parametrize("write", ["POST .*/comments", "PATCH .*/comments"])
def test_a_server_that_froze_in_the_middle_of_a_post_is_corrected(start, github, write):
    frozen, other = start(), start()

    def take_over():
        other.deliver(github.push({KERNEL: ALSO_RIGHT}))
        other.wait(1000)
        other.judge()

    github.fail(write, 200, meanwhile=take_over)
    frozen.hear(github.open())
    frozen.judge("failed")
    settle(other)
    assert "1 passed" in github.comment and github.conclusions[-1] == "success"


@pytest.mark.slow
def test_the_comment_is_found_among_many_and_never_mistaken_for_a_copy(server, github):
    opened = github.open()
    copy = {"body": "<!-- kernelgate app -->\nmine", "user": {"login": "author", "type": "User"}}
    github.comments += [(1, copy | {"id": number}) for number in range(1, 106)]
    github.fail("POST .*/comments", when="after")
    server.hear(opened)
    server.judge()
    assert "1 passed" in github.comment
    del github.comments[-1]
    server.hear(github.push({KERNEL: ALSO_RIGHT}))
    assert "1 pending" in github.comment


@pytest.mark.slow
def test_files_are_fetched_once(server, github):
    server.hear(github.open())
    server.hear(github.push({KERNEL: ALSO_RIGHT}))
    fetched = [request.path for request in github.sent("/git/blobs/")]
    assert len(fetched) == len(set(fetched)) == 5


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_racing_servers_do_each_thing_once(start, github, request, backend):
    url = request.getfixturevalue("postgres_url") if backend == "postgres" else None
    servers, numbers = [start(database_url=url) for _ in range(3)], range(1, 5)
    webhooks = [github.open(number) for number in numbers]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda server: server.hear(*webhooks), servers))
    servers[0].judge()
    assert github.conclusions == ["success"] * 4 and len(servers[0].submissions()) == 4
    assert [len(github.bot_comments(number)) for number in numbers] == [1] * 4
    assert len(github.sent("POST .*/comments")) == 4
