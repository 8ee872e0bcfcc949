"""Batches, idempotency keys, fairness, limits, waiting, pages and exports."""

import csv
import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelgate import Client, ServiceError, UsageError
from kernelgate.judge.options import Options
from kernelgate.model.report import Finding, Progress
from kernelgate_app import watcher
from kernelgate_app.api import intake
from kernelgate_app.store import jobs, submissions, users
from tests.support.desk import code
from tests.support.servers import wait_for

pytestmark = pytest.mark.xdist_group("desk")


def ids(records):
    return [record.id for record in records]


def answer_to_headers_alone(desk, headers, length):
    """The head of the answer to an upload whose body is never sent."""
    headers = {"Host": "x", "Content-Type": "multipart/form-data; boundary=b", "Content-Length": length, **headers}
    lines = ["POST /api/v1/submissions HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    with socket.create_connection(("127.0.0.1", desk.http.base_url.port), timeout=30) as connection:
        connection.sendall("\r\n".join(lines).encode())
        return connection.recv(4096).decode().lower()


def test_a_batch_is_queued_whole_or_not_at_all(desk, ref, tmp_path):
    files = [("file", ("good.py", "x = 1")), ("file", ("blank.py", ""))]
    refused = desk.http.post("/api/v1/submissions/batch", data={"reference": ref}, files=files)
    assert (refused.status_code, refused.json()["detail"]) == (422, "blank.py is empty")
    (tmp_path / "blank.py").touch()
    with pytest.raises(UsageError, match=r"blank\.py is empty"):
        desk.admin.submit_many(ref, [code()] * 150 + [tmp_path / "blank.py"])
    assert desk.claim() is None


def test_many_files_go_in_batches_and_a_key_makes_them_safe_to_repeat(desk, ref, monkeypatch):
    monkeypatch.setattr("kernelgate.client.packing._BATCH_FILES", 2)
    files = [code(f"x = {n}", f"k{n}.py") for n in range(5)]
    begun, whole = desk.admin.submit_many(ref, files[:2], key=ref), desk.admin.submit_many(ref, files, key=ref)
    assert [record.filename for record in whole] == [file.name for file in files]
    assert ids(whole)[:2] == ids(begun)
    assert ids(iter(desk.claim, None)) == ids(whole)


def test_racing_requests_with_one_key_make_one_submission(desk, ref):
    with ThreadPoolExecutor(6) as pool:
        (made,) = set(ids(pool.map(lambda _: desk.admin.submit(ref, code(), key=ref), range(6))))
    assert ids(desk.admin.submissions(reference=ref)) == [made]
    for source, options in [(code("x = 2"), {}), (code(), {"benchmark": False})]:
        with pytest.raises(ServiceError, match="used for a different request"):
            desk.admin.submit(ref, source, key=ref, **options)
    assert desk.user("a").submit(ref, code(), key=ref).id != made


def test_options_reach_the_worker(desk, ref):
    rival = desk.admin.submit(ref, code("old = 1", "old.py"), entry="old:run")
    asked = {"require": ["nan", "autocast"], "try_uses": False}
    asked |= {"against": rival.id, "compiled_baseline": True, "private": True, "equivalence": "bitwise", "timeout": 20}
    queued = desk.admin.submit(ref, code(), **asked)
    with desk.service.database() as session:
        row = submissions.find(session, queued.id, submissions.find(session, rival.id).user)
        options, capped = (submissions.options_of(session, row, longest_s) for longest_s in (300, 5))
    assert (options.rival, options.rival_entry) == (code("old = 1", "old.py"), "old:run")
    assert (options.require, options.try_uses, capped.require) == (["autocast", "nan"], False, ["autocast", "nan"])
    assert (options.compiled_baseline, options.equivalence, options.timeout, capped.timeout) == (True, "bitwise", 20, 5)


def test_senders_take_turns_on_each_hardware(desk, ref):
    sweep, person = desk.user(f"sweep-{ref}"), desk.user(f"person-{ref}")
    batch = ids(sweep.submit_many(ref, [code()] * 5, hardware="h100"))
    assert desk.claim("h100").id == batch[0]
    later = ids(person.submit_many(ref, [code()] * 2, hardware="h100"))
    order = []
    for _ in range(6):
        desk.judged(person, ref)  # turns on other hardware do not count
        order.append(desk.claim("h100").id)
    assert order == [later[0], batch[1], later[1], *batch[2:]]


def test_a_cancelled_job_is_never_claimed_and_gets_no_report(desk, ref):
    running, queued = desk.admin.submit_many(ref, [code()] * 2)
    claim = desk.claim()
    assert [desk.admin.cancel(id).status for id in (running.id, queued.id, queued.id)] == ["cancelled"] * 3
    assert (desk.finish(claim), desk.claim(), desk.admin.wait(running.id).report) == (False, None, None)


def test_a_full_queue_refuses_before_the_body_and_has_room_again_later(desk, ref):
    desk.service.settings.max_queued = 3
    user = desk.user(f"full-{ref}")
    first = user.submit(ref, code(), key="first")
    with pytest.raises(ServiceError, match="has 1 unfinished submissions, and may have 3"):
        user.submit_many(ref, [code()] * 3)
    user.submit_many(ref, [code()] * 2)
    answer = answer_to_headers_alone(desk, user.headers, 2**19)
    assert answer.startswith("http/1.1 429") and "retry-after: 10" in answer
    assert user.submit(ref, code(), key="first").id == first.id
    assert desk.user("a").submit(ref, code()).status == "queued"
    user.cancel(first.id)
    assert user.submit(ref, code()).status == "queued"
    with pytest.raises(ServiceError, match="has 3 unfinished"):
        user.submit(ref, code())


@pytest.mark.slow
def test_the_rate_limit_says_when_to_come_back_and_the_client_does(desk, ref):
    desk.service.settings.max_per_minute = 2
    user = desk.user(f"quick-{ref}")
    user.submit_many(ref, [code()] * 2)
    answer = answer_to_headers_alone(desk, user.headers, 2**19)
    assert answer.startswith("http/1.1 429")
    assert 0 < int(answer.partition("retry-after: ")[2].split()[0]) <= 30
    with pytest.raises(ServiceError, match="a batch of 3 is over") as error:
        desk.user("a").submit_many(ref, [code()] * 3)
    assert error.value.status == 413

    desk.service.settings.max_per_minute = 40
    with Client(desk.url, desk.admin.create_token(f"patient-{ref}").token) as patient:
        patient.submit_many(ref, [code()] * 40)
        assert patient.submit(ref, code()).status == "queued"


def test_strangers_and_large_bodies_are_refused_before_the_body(desk):
    assert answer_to_headers_alone(desk, {}, 2**19).startswith("http/1.1 401")
    assert answer_to_headers_alone(desk, desk.user("a").headers, 2**30).startswith("http/1.1 413")


def test_waiting_for_any_or_all(desk, ref):
    asked = ids(desk.admin.submit_many(ref, [code()] * 2))[::-1]

    def wait(until):
        body = {"ids": asked, "wait": 50, "until": until}
        return [one["status"] for one in desk.http.post("/api/v1/submissions/wait", json=body).json()["submissions"]]

    with pytest.raises(TimeoutError):
        desk.admin.wait_many(asked, timeout=0.05)
    with ThreadPoolExecutor(2) as pool:
        for_any, for_all = pool.submit(wait, "any"), pool.submit(wait, "all")
        wait_for(lambda: len(desk.service.watcher) == 2, "both to wait")
        desk.finish(desk.claim())
        assert (for_any.result(30), for_all.done()) == (["queued", "done"], False)
        desk.admin.cancel(asked[0])
        assert for_all.result(30) == ["cancelled", "done"]


def test_events_follow_a_job_to_its_end_without_polling(desk, ref, monkeypatch):
    monkeypatch.setattr(watcher, "_LONGEST_PAUSE_S", 20)
    queued = desk.admin.submit(ref, code())
    with desk.http.stream("GET", f"/api/v1/submissions/{queued.id}/events", timeout=10) as stream:
        lines = (line.partition(": ")[2] for line in stream.iter_lines() if line.startswith(("event", "data")))
        events = ((name, json.loads(data)) for name, data in zip(lines, lines, strict=True))
        assert next(events)[0] == "queued"
        claim = desk.claim()
        assert next(events)[0] == "running"
        with desk.service.database.begin() as session:
            jobs.renew(session, claim, 3600, Progress(stage="checking", done=3, total=9))
        assert next(events)[1]["progress"] == {"stage": "checking", "done": 3, "total": 9}
        monkeypatch.undo()
        desk.finish(claim, "failed")
        assert [(name, data["report"]["verdict"]) for name, data in events] == [("done", "failed")]


def test_pages_do_not_shift_and_filters_combine(desk, ref):
    a, b = desk.user("a"), desk.user("b")
    made = [desk.judged(user, ref, verdict) for user in (a, b) for verdict in ("passed", "failed")]
    first = desk.http.get("/api/v1/submissions", params={"reference": ref, "limit": 2}).json()
    newer = a.submit(ref, code(), hardware="h100")
    query = {"reference": ref, "limit": 2, "cursor": first["next_cursor"]}
    second = desk.http.get("/api/v1/submissions", params=query).json()
    assert [one["id"] for page in (first, second) for one in page["submissions"]] == made[::-1]
    assert second["next_cursor"] is None
    for filters, expected in [
        ({"user": "b", "verdict": "passed"}, [made[2]]),
        ({"status": "queued"}, [newer.id]),
        ({"hardware": "h100"}, [newer.id]),
        ({"since": newer.created_at}, [newer.id]),
        ({"until": newer.created_at, "user": "a"}, made[1::-1]),
    ]:
        assert ids(a.submissions(reference=ref, **filters)) == expected
    assert desk.http.get("/api/v1/submissions?cursor=abc").status_code == 422


def test_exports_hold_every_row_and_no_formula(desk, ref, monkeypatch):
    monkeypatch.setattr("kernelgate_app.api.submissions._EXPORTED_AT_ONCE", 2)
    names = ["=1+1.py", "@SUM(1).py", " -2.py", "plain, really.py", "+1.py"]
    made = ids(desk.admin.submit_many(ref, [code(name=name) for name in names]))
    desk.finish(desk.claim(), "failed", findings=[Finding(kind="raised", message='=HYPERLINK("x")\nline 2')])
    desk.finish(desk.claim(), speedup=(2.0, 1.5, 2.5))
    desk.admin.export(lines := io.BytesIO(), reference=ref)
    assert [json.loads(line)["id"] for line in lines.getvalue().splitlines()] == made[::-1]
    desk.admin.export(table := io.BytesIO(), "csv", reference=ref)
    rows = list(csv.DictReader(io.StringIO(table.getvalue().decode())))[::-1]
    assert [row["filename"] for row in rows] == ["'=1+1.py", "'@SUM(1).py", "' -2.py", "plain, really.py", "'+1.py"]
    assert (rows[0]["message"], rows[1]["speedup_low"]) == ('\'=HYPERLINK("x")\nline 2', "1.5")


def test_orders_placed_together_each_get_their_own_answer(desk, ref):
    desk.service.settings.max_queued = 2
    with desk.service.reading() as session:
        a, b = (users.find(session, desk.admin.create_token(f"{name}-{ref}").user) for name in "ab")

    def together(*orders):
        placed = [intake.Order(user, name, [code()], Options(), None, key=key) for user, name, key in orders]
        return [getattr(one, "status", None) or one[0] for one in intake.place_together(desk.service, placed)]

    first, other = together((a, ref, "1"), (b, ref, "1"))
    assert (first.user, other.user) == (a.name, b.name)
    second, twin, repeat = together((a, ref, "2"), (a, ref, "2"), (a, ref, "1"))
    assert (twin.id, repeat.id) == (second.id, first.id)
    full, unknown, last = together((a, ref, None), (b, "unknown", None), (b, ref, None))
    assert (full, unknown) == (429, 404)
    assert set(ids(desk.admin.submissions(reference=ref))) == set(ids([first, other, second, last]))


def test_the_usual_slips_with_the_client_are_named(desk, ref):
    with pytest.raises(UsageError, match="a list of paths"):
        desk.admin.submit_many(ref, "kernel.py")
    with pytest.raises(UsageError, match="a list of ids"):
        desk.admin.wait_many(desk.admin.submit_many(ref, [code()]))
    with Client(f"{desk.url}/api/v1") as client, pytest.raises(ServiceError, match="no route /api/v1/api/v1/"):
        client.references()
