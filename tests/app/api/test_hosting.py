"""What a host relies on: rulings that hold, versions that can be used, and nothing private on show."""

import secrets
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from kernelgate import ServiceError
from kernelgate.formats.source import Source
from kernelgate.model.report import Screening
from kernelgate_app import serving
from kernelgate_app.config import ServiceSettings
from kernelgate_app.server import create_app
from kernelgate_app.store import jobs, privacy, results
from tests.support.desk import bearer, code, open_desk

FAST = (2.0, 1.9, 2.1)


def ranked(desk, reference):
    return [entry.submission_id for entry in desk.admin.leaderboard(reference, every=True).entries]


def test_a_ruling_holds_for_the_same_files_and_their_copies(desk, ref):
    alice, bob, carol = (desk.user(name) for name in ("alice", "bob", "carol"))
    hers, his = desk.judged(alice, ref, "passed", FAST), desk.judged(bob, ref, "passed", FAST)
    desk.admin.register(ref, code("x = 2"))
    desk.admin.rejudge(ref)
    copies = [desk.claim(), desk.claim()]
    desk.finish(copies[0], "passed", FAST)
    desk.admin.disqualify(hers, "copied from bob")
    desk.finish(copies[1], "passed", FAST)
    again = [desk.judged(user, ref, "passed", FAST) for user in (alice, bob, carol)]
    assert ranked(desk, f"{ref}@1") == [his] and ranked(desk, ref) == [copies[1].id, again[1]]

    desk.user("second", "maintainer").disqualify(again[0], "and it caches")
    desk.admin.reinstate(hers)
    history = [(each.by, each.reason) for each in alice.rulings(hers)]
    assert history == [("admin", "copied from bob"), ("second", "and it caches"), ("admin", None)]
    assert again[0] in ranked(desk, ref)


def test_its_reason_is_for_the_owner_and_maintainers_unless_it_is_published(desk, ref, tmp_path):
    entry = desk.judged(desk.user("alice"), ref, "passed", FAST)
    desk.admin.disqualify(entry, "it caches")
    assert desk.user("alice").submission(entry).disqualification.reason == "it caches"
    ruling = desk.user("bob").submission(entry).disqualification
    assert (ruling.reason, ruling.by) == (privacy.WITHHELD, "a maintainer")
    with pytest.raises(ServiceError, match="owner"):
        desk.user("bob").rulings(entry)
    with open_desk(tmp_path, public_rulings=True) as other:
        other.admin.register("r", code())
        other.admin.disqualify(entry := other.judged(other.user("alice"), "r"), "it caches")
        assert other.user("bob").submission(entry).disqualification.reason == "it caches"


def test_a_name_stands_for_its_last_usable_version(desk, ref):
    desk.claim()
    desk.admin.register(ref, code("def ("))
    early, pinned = (desk.admin.submit(title, code()).id for title in (ref, f"{ref}@2"))
    with desk.service.database.begin() as session:
        results.store_screening(session, jobs.claim(session, "cpu", 60), Screening(usable=False, reason="no"))
    late = desk.admin.submit(ref, code()).id
    assert [desk.admin.submission(id).reference[-1] for id in (early, pinned, late)] == ["1", "2", "1"]
    record = desk.admin.wait_for_screening(ref)
    assert (record.version, record.screening.usable, record.default_version) == (2, False, 1)


def test_a_version_can_be_withdrawn_and_restored(desk, ref):
    desk.admin.register(ref, code("x = 2"))
    with pytest.raises(ServiceError, match="maintainer"):
        desk.user("alice").withdraw(ref)
    assert desk.admin.withdraw(ref).withdrawn
    assert desk.admin.submit(ref, code()).reference == f"{ref}@1"
    with pytest.raises(ServiceError, match="withdrawn"):
        desk.admin.submit(f"{ref}@2", code())
    desk.admin.withdraw(f"{ref}@2", undo=True)
    assert desk.admin.submit(ref, code()).reference == f"{ref}@2"


def test_the_services_own_errors_can_be_judged_again(desk, ref):
    ours = desk.judged(desk.admin, ref, "error", at_fault="service")
    desk.judged(desk.admin, ref, "error", at_fault="reference")
    assert [desk.admin.rejudge(ref, which="errors").queued for _ in range(2)] == [1, 0]
    assert desk.admin.submission(desk.claim().id).rejudge_of == ours


def test_cancelling_a_run_leaves_another_its_kernel(desk, ref):
    alice = desk.user("alice")
    _, first = desk.suite_and_run(alice, ref)
    post = {"headers": alice.headers}
    desk.http.put(f"/api/v1/runs/{first['id']}/kernels/0", files={"file": ("k.py", b"x = 1")}, **post)
    second = desk.http.post(f"/api/v1/suites/{ref}/runs", json=first["request"] | {"label": "second"}, **post).json()
    assert alice.cancel_run(first["id"]).cancelled
    desk.finish(desk.claim("elsewhere"), "passed", FAST, "elsewhere")
    board = alice.suite_leaderboard(ref, every=True).entries
    assert [(run.id, run.rank) for run in board] == [(second["id"], 1), (first["id"], None)]


def test_a_run_can_be_cancelled_before_its_files_have_come(desk, ref):
    alice = desk.user("alice")
    _, run = desk.suite_and_run(alice, ref)
    assert alice.cancel_run(run["id"]).unfinished == 0
    assert (
        desk.http.post(f"/api/v1/suites/{ref}/runs", json=run["request"], headers=alice.headers).json()["unsent"] == 1
    )


def test_a_private_rival_and_private_jobs_are_not_on_show(desk, ref):
    alice, bob = desk.user("alice"), desk.user("bob", "submitter")
    secret = alice.submit(ref, code("x = 3", "secret.py"), private=True, hardware="elsewhere").id
    assert [queue.queued for queue in alice.workers().queues] == [1] and bob.workers().queues == []
    rival = {"name": "secret.py", "verdict": "passed"}
    entry = desk.judged(alice, ref, "passed", FAST, options={"against": secret}, rival=rival)
    readers = alice, desk.admin, bob, desk.user("second", "maintainer")
    assert ["secret" in each.submission(entry).model_dump_json() for each in readers] == [True, True, False, False]


def test_a_person_is_removed_in_one_step(desk):
    name = f"Person-{secrets.token_hex(4)}"
    person = desk.user(name)
    own = person.create_token().token
    with pytest.raises(ServiceError, match=f"there is a user {name}"):
        desk.admin.create_token(name.lower())
    desk.admin.remove_user(name)
    statuses = [desk.http.get("/api/v1/tokens", headers=each).status_code for each in (person.headers, bearer(own))]
    assert statuses == [401, 401]
    with pytest.raises(ServiceError, match="always has an admin"):
        desk.admin.remove_user("admin")


def test_lists_are_searched_by_a_part_of_the_files_name(desk, ref):
    ids = [desk.admin.submit(ref, code(name=name)).id for name in ("Fused_100%.py", "fused_1000.py")]
    assert [row.id for row in desk.admin.submissions(reference=ref, filename="FUSED_100%")] == ids[:1]


def test_a_full_disk_is_not_ready(tmp_path, monkeypatch):
    with open_desk(tmp_path) as desk:
        assert desk.http.get("/readyz").status_code == 200
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=4096))
        answer = desk.http.get("/readyz")
    assert answer.status_code == 503 and "no room" in answer.json()["detail"]


@pytest.mark.parametrize("others", [[], ["notes.txt"]])
def test_the_data_folder_is_private_and_ignored(tmp_path, others):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (folder := tmp_path / "data").mkdir(0o755)
    for name in others:
        (folder / name).touch()
    serving._stored_token(ServiceSettings(data_dir=folder))
    assert all(path.stat().st_mode & 0o077 == 0 for path in (folder / "kernelgate.db", folder / "admin-token"))
    listed = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], cwd=folder, text=True)
    assert set(listed.split()) - {".gitignore"} == set(others)


def test_a_replaced_admin_token_stays_dead(tmp_path):
    settings = ServiceSettings(data_dir=tmp_path)
    create_app(settings, first := serving._stored_token(settings))
    assert serving._stored_token(settings) == first
    create_app(settings, "another token, from the environment")
    assert serving._stored_token(settings) != first


def test_renaming_a_file_does_not_escape_a_ruling(desk, ref):
    def passed(name):
        id = desk.admin.submit(ref, Source(name, {name: b"x = 7"})).id
        desk.finish(desk.claim(), "passed", FAST)
        return id

    desk.judged(desk.admin, ref, "failed")
    first, _ = passed("a.py"), passed("b.py")
    desk.admin.disqualify(first, "it caches")
    assert desk.admin.submission(passed("c.py")).disqualification.reason == "it caches"
    assert ranked(desk, ref) == []


def test_judging_again_looks_past_an_unusable_version(desk, ref):
    desk.judged(desk.admin, ref, "passed", FAST)
    desk.admin.register(ref, code("def ("))
    with desk.service.database.begin() as session:
        results.store_screening(session, jobs.claim(session, "cpu", 60), Screening(usable=False, reason="no"))
    desk.admin.register(ref, code("x = 3"))
    assert desk.admin.rejudge(ref).queued == 1
