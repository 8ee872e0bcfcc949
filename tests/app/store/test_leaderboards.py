"""Leaderboards, and what hosts do to them."""

import random

import pytest

from kernelgate import ServiceError
from kernelgate.model.report import Equivalence
from kernelgate_app.store import leaderboards, references, rejudging, standings
from tests.support.desk import code

pytestmark = pytest.mark.xdist_group("desk")


def exactly(value):
    return value, value, value


def listed(desk, ref, **options):
    return [entry.submission_id for entry in desk.admin.leaderboard(ref, **options).entries]


def history(desk, ref):
    with desk.service.database() as session:
        entries = leaderboards.record_history(session, references.resolve(session, ref), "cpu")
    return [entry.submission_id for entry in entries]


def test_each_user_has_one_timed_entry_and_one_unranked(desk, ref):
    a, b = desk.user("a"), desk.user("b")
    slow, quick, _ = (desk.judged(a, ref, speedup=exactly(value)) for value in (1, 3, 2))
    untimed, triton = desk.judged(a, ref), desk.judged(a, ref, interpreted=True)
    proved = desk.judged(b, ref, speedup=exactly(2.5), equivalence=Equivalence(bitwise="holds", structural="holds"))
    desk.judged(b, ref, "failed", speedup=exactly(9))
    entries = a.leaderboard(ref).entries
    assert [(e.submission_id, e.rank, e.bitwise, e.structural, e.interpreted) for e in entries] == [
        (quick, 1, False, False, False),
        (proved, 2, True, True, False),
        (triton, None, False, False, True),
    ]
    every = listed(desk, ref, every=True)
    assert (len(every), every[-3:]) == (6, [slow, untimed, triton])
    assert listed(desk, ref, every=True, limit=5) == every[:5]
    assert history(desk, ref) == [slow, quick]


def test_an_entry_ties_with_its_groups_leader_and_overlaps_do_not_chain(desk, ref):
    for user, speedup in zip("abcde", [(10, 9, 11), (9, 8, 9.5), (8, 7, 8.5), (7, 6, 7), (2, 1, 3)], strict=True):
        desk.judged(desk.user(user), ref, speedup=speedup)
    places = [(entry.rank, entry.tied) for entry in desk.admin.leaderboard(ref).entries]
    assert places == [(1, True), (1, True), (3, True), (3, True), (5, False)]
    assert desk.admin.leaderboard(ref, limit=3).entries[-1].tied


def test_hardware_is_never_mixed(desk, ref):
    on_cpu = [desk.judged(desk.user(user), ref, speedup=exactly(value)) for user, value in [("a", 2), ("b", 1)]]
    on_gpu = desk.judged(desk.user("a"), ref, speedup=exactly(50), hardware="h100")
    assert (listed(desk, ref), listed(desk, ref, hardware="h100")) == (on_cpu, [on_gpu])
    assert desk.admin.leaderboard(ref).all_hardware == ["cpu", "h100"]
    with desk.service.database() as session:
        row = references.resolve(session, ref)
        fastest = leaderboards.fastest(session, [row])[row.id]
    assert {name: entry.submission_id for name, entry in fastest.items()} == {"cpu": on_cpu[0], "h100": on_gpu}


def test_disqualifying_keeps_the_evidence_and_the_next_best_takes_over(desk, ref):
    a, b, host = desk.user("a"), desk.user("b"), desk.user("keeper", "maintainer")
    honest, cheat = (
        desk.judged(a, ref, speedup=exactly(2)),
        desk.judged(a, ref, speedup=exactly(90), log="evidence", source=code("x = 90")),
    )
    other = desk.judged(b, ref, speedup=exactly(3))
    host.disqualify(cheat, "caches its outputs")
    assert listed(desk, ref) == listed(desk, ref, every=True) == [other, honest]
    assert history(desk, ref) == [honest, other]
    kept = host.submission(cheat)
    assert (kept.verdict, kept.report.log) == ("passed", "evidence")
    assert (kept.disqualification.reason, kept.disqualification.by) == ("caches its outputs", "keeper")
    host.reinstate(cheat)
    assert (listed(desk, ref), history(desk, ref)) == ([cheat, other], [honest, cheat])
    with pytest.raises(ServiceError, match="needs a reason"):
        host.disqualify(cheat, " ")


def test_the_kept_standings_equal_those_worked_out_afresh(desk, ref):
    choose = random.Random(1).choice
    for _ in range(25):
        speedup = choose([None, *map(exactly, range(1, 7))])
        desk.judged(desk.user(choose("abc")), ref, speedup=speedup, interpreted=not speedup and choose([True, False]))
    kept = listed(desk, ref), history(desk, ref)
    with desk.service.database.begin() as session:
        standings.rebuild(session, references.resolve(session, ref).id, "cpu")
    assert (listed(desk, ref), history(desk, ref)) == kept


def test_rejudging_makes_linked_copies_once_for_their_owners(desk, ref, monkeypatch):
    a, host = desk.user("a"), desk.user("keeper", "maintainer")
    slow, best, cheat = (desk.judged(a, ref, speedup=exactly(n), source=code(f"x = {n}")) for n in (1, 2, 3))
    failed = desk.judged(a, ref, "failed")
    desk.judged(a, ref, options={"private": True})
    host.disqualify(cheat, "no")
    with pytest.raises(ServiceError, match="register a new version first"):
        host.rejudge(ref)
    host.register(ref, code("x = 2"))
    assert host.rejudge(ref, which="best").queued == 1
    monkeypatch.setattr(rejudging, "MOST_REJUDGED", 1)
    assert [host.rejudge(ref).queued for _ in range(2)] == [2, 0]
    copies = list(a.submissions(reference=f"{ref}@2"))[::-1]
    assert [(c.rejudge_of, c.user, c.hardware) for c in copies] == [(id, "a", "cpu") for id in (best, slow, failed)]

    fresh = a.submit(ref, code())  # the copies take the host's turns, not their owner's
    first, second = desk.claim(), desk.claim()
    assert (first.id, second.id) == (copies[0].id, fresh.id)
    desk.finish(first, speedup=exactly(5))
    assert (listed(desk, ref), listed(desk, ref, version=1)) == ([first.id], [best])
