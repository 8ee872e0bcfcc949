"""Suites on a server: registering, scoring with resumption, and the leaderboard."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelgate import ServiceError, UsageError
from kernelgate.model.report import Finding
from tests.support.desk import code
from tests.support.servers import wait_for
from tests.support.snippets import RIGHT, WRONG
from tests.support.suites import OURS, folder_of, solution

pytestmark = pytest.mark.xdist_group("desk")


@pytest.fixture
def suite(desk, tmp_path):
    folder = folder_of(tmp_path / "problems", {f"{name}.py": OURS for name in "abcd"})
    return desk.admin.register_suite(f"s{secrets.token_hex(4)}", folder).name


@pytest.fixture
def score(desk, suite, tmp_path):
    """Scores these files, ends each job that this queued, and returns the run and the files that were judged."""

    def score(files, user="owner", folder="kernels", hardware="cpu", **options):
        client, texts = desk.user(user), {name: f"x = {result!r}" for name, result in files.items()}
        kernels = folder_of(tmp_path / folder, texts)
        run, judged = client.score_suite(suite, kernels, hardware=hardware, wait=False, **options), []
        while claim := desk.claim(hardware):
            judged.append(client.submission(claim.id).filename)
            if isinstance(result := files[judged[-1]], str):
                findings = [Finding(kind="raised", message="why")] if result == "failed" else []
                desk.finish(claim, result, hardware=hardware, findings=findings)
            else:
                desk.finish(claim, speedup=(result, result, result), hardware=hardware)
        return client.run(run.id), judged

    return score


def test_a_suite_gets_a_version_only_when_its_problems_change(desk, suite, tmp_path):
    folder = tmp_path / "problems"
    assert desk.admin.register_suite(suite, folder).version == 1
    second = desk.admin.register_suite(suite, folder_of(folder, {"b.py": OURS + "\n# changed"}), exclude=["d"])
    assert [fault.reference for fault in second.problems] == [f"{suite}.a@1", f"{suite}.b@2", f"{suite}.c@1"]
    assert desk.admin.suite(f"{suite}@1").size == 4
    assert [each.version for each in desk.admin.suites() if each.name == suite] == [2]
    with pytest.raises(UsageError, match="a suite's name is"):
        desk.admin.register_suite("a b", folder)
    with pytest.raises(ServiceError, match=f"did you mean {suite}"):
        desk.admin.suite(suite + "x")


def test_a_run_shows_each_problems_best_kernel(desk, score, tmp_path):
    folder_of(tmp_path / "kernels", {"c.py": ""})
    run, _ = score({"a_sample_0.py": "failed", "a_sample_1.py": 4.0, "b.py": "passed"})
    assert [fault.outcome for fault in run.problems] == ["passed", "passed", "failed", "missing"]
    assert [(each.filename, each.finding) for fault in run.problems for each in fault.kernels] == [
        *[("a_sample_1.py", None), ("a_sample_0.py", "raised"), ("b.py", None), ("c.py", "bad_file")]
    ]
    assert (run.score.fast_p["0"], run.score.fast_p["0.5"], run.score.samples, run.unfinished) == (0.5, 0.25, 2, 0)
    assert run.score.geomean == pytest.approx(2**0.5)
    first_only, judged = score({}, samples=1)
    assert (first_only.score.fast_p["0"], judged) == (0.25, [])


def test_only_what_changed_or_had_no_verdict_is_judged_again(desk, suite, score, tmp_path):
    files = {"a.py": 2.0, "b.py": "failed", "c.py": "inconclusive", "d.py": "error"}
    first, judged = score(files)
    assert judged == list(files)
    again, judged = score(files)
    assert (again.id, judged) == (first.id, ["d.py"])
    assert score(files, retry=True)[1] == ["c.py", "d.py"]
    files |= {"d.py": 3.0}
    changed, judged = score(files)
    assert (changed.id != first.id, judged) == (True, ["d.py"])
    assert score(files, label="another name")[1] == []
    others = {"benchmark": False}, {"timeout": 9}, {"entry": "m:f"}, {"hardware": "gpu"}, {"private": True}
    for options in (*others, {"user": "other"}):
        assert score(files, **options)[1] == list(files), options
    desk.admin.register_suite(suite, folder_of(tmp_path / "problems", {"b.py": OURS + "\n# changed"}))
    assert score(files)[1] == ["b.py"]


def test_an_interrupted_or_cancelled_run_resumes(desk, suite, score, tmp_path):
    def interrupt(progress):
        if progress.done == 1:
            raise KeyboardInterrupt

    files, owner = {"a.py": 2.0, "b.py": 2.0}, desk.user("owner")
    with pytest.raises(KeyboardInterrupt):
        score(files, progress=interrupt)
    (run,) = owner.suite_leaderboard(suite).entries
    assert (run.rank, run.unfinished, run.unsent) == (None, 2, 1)
    assert owner.score_suite(suite, tmp_path / "kernels", hardware="cpu", wait=False).unsent == 0
    desk.finish(desk.claim(), speedup=(2, 2, 2))
    assert [fault.outcome for fault in owner.cancel_run(run.id).problems][:2] == ["passed", "cancelled"]
    assert owner.suite_leaderboard(suite).entries[0].score.fast_p["1"] == 0.25
    assert score(files)[1] == ["b.py"]
    assert [(each.id, each.score.fast_p["1"]) for each in owner.suite_leaderboard(suite).entries] == [(run.id, 0.5)]


def test_the_leaderboard_ranks_one_version_on_one_hardware(desk, suite, score, tmp_path):
    def board(title=suite, **options):
        return [(run.rank, run.label) for run in desk.admin.suite_leaderboard(title, **options).entries]

    score({"a.py": 1000.0}, "other", "one-trick")
    score({"a.py": 1.1, "b.py": 1.1}, "owner", "broad")
    score({"a.py": 1.1, "b.py": 1.1}, "third", "equal")
    score({"a.py": 1.2}, "owner", "early")
    everything = dict.fromkeys(["a.py", "b.py", "c.py"], 9.0)
    score(everything, "other", "elsewhere", hardware="gpu")
    hidden, _ = score(everything, "other", "hidden", private=True)
    assert board() == [(1, "broad"), (1, "equal"), (3, "one-trick")]
    assert (board(every=True)[3:], board(limit=1)) == ([(4, "early")], [(1, "broad")])
    assert board(hardware="gpu") == [(1, "elsewhere")]
    assert desk.admin.run(hidden.id).private
    with pytest.raises(ServiceError, match="there is no run"):
        desk.user("keeper", "maintainer").run(hidden.id)
    desk.admin.register_suite(suite, tmp_path / "problems", exclude=["d"])
    assert (board(), len(board(f"{suite}@1"))) == ([], 3)


def test_a_disqualified_kernel_does_not_count_even_when_sent_again(desk, suite, score):
    def shares():
        return [run.score.fast_p["1"] for run in desk.admin.suite_leaderboard(suite, every=True).entries]

    run, _ = score({"a.py": 5.0, "b.py": 2.0})
    assert shares() == [0.5]
    desk.admin.disqualify(culprit := run.problems[0].kernels[0].submission_id, "cached")
    again, judged = score({}, label="again")
    assert (again.problems[0].outcome, again.score.geomean_of_timed, judged) == ("disqualified", 2, [])
    assert shares() == [0.25, 0.25]
    desk.admin.reinstate(culprit)
    assert shares() == [0.5, 0.5]


def test_a_kernel_must_be_the_listed_one_and_is_queued_once(desk, suite):
    listed = {"problem": "a", "filename": "k.py", "digest": code().digest}
    body = {"label": "l", "hardware": "cpu", "kernels": [listed | {"problem": "z"}]}
    assert "has no problem named z" in desk.http.post(f"/api/v1/suites/{suite}/runs", json=body).text
    run = desk.http.post(f"/api/v1/suites/{suite}/runs", json=body | {"kernels": [listed]}).json()

    def send(text, number=0):
        return desk.http.put(f"/api/v1/runs/{run['id']}/kernels/{number}", files={"file": ("k.py", text)})

    assert (send("x = 2").status_code, send("x = 1", 1).status_code) == (409, 404)
    with ThreadPoolExecutor(4) as pool:
        assert len({response.json()["id"] for response in pool.map(send, ["x = 1"] * 4)}) == 1


def test_solutions_and_folders_arrive_with_the_digest_that_was_listed(desk, suite, tmp_path):
    files = {"a.json": solution("a"), "b.json": solution("b", "main.cu", "// C++"), "c/kernel.py": "x = 1\r\n"}
    kernels = folder_of(tmp_path / "kernels", files | {"c/other.py": "y = 1", "d.json": "{ cut sho"})
    run = desk.admin.score_suite(suite, kernels, hardware="cpu", wait=False)
    assert ([fault.outcome for fault in run.problems], run.unsent) == (["pending"] * 3 + ["failed"], 0)


def test_a_run_needs_one_hardware(desk, suite, tmp_path):
    with pytest.raises(UsageError, match="no worker is alive; name one with --hardware"):
        desk.admin.score_suite(suite, folder_of(tmp_path / "kernels", {"a.py": RIGHT}))


@pytest.mark.slow
def test_limits_below_a_suites_size_only_slow_it_down(desk, tmp_path, monkeypatch):
    monkeypatch.setattr("kernelgate_app.store.quotas._WINDOW_S", 1.0)  # a minute passes in a second
    desk.service.settings.max_per_minute, desk.service.settings.max_queued = 20, 100
    host, stages = desk.user(f"host{secrets.token_hex(4)}", "maintainer"), set()
    folder = folder_of(tmp_path / "large", {f"p{number}.py": OURS for number in range(250)})

    def note(progress):
        stages.add(progress.stage)

    with ThreadPoolExecutor(1) as pool:
        assert host.register_suite("large", folder, progress=note).size == 250
        scoring = pool.submit(host.score_suite, "large", folder, hardware="cpu", progress=note)
        wait_for(lambda: any("MAX_QUEUED" in stage for stage in list(stages)), "a full queue")
        for _ in range(250):
            desk.finish(wait_for(desk.claim, "a job"), speedup=(2, 2, 2))
        assert scoring.result(60).score.fast_p["1.5"] == 1
    assert any("MAX_PER_MINUTE" in stage for stage in stages)


@pytest.mark.slow
def test_the_commands_give_the_same_outcomes_with_and_without_a_server(service, tmp_path):
    problems = folder_of(tmp_path / "problems", {"a.py": OURS, "b.py": OURS, "c.py": OURS + "\nDOMAIN = 3"})
    kernels = folder_of(tmp_path / "model-x", {"a.py": RIGHT, "b.py": WRONG})
    registered = service.cli("suite", "register", "three", problems)
    assert registered.returncode == 2 and "unusable  c: " in registered.stdout
    remote = service.cli("suite", "score", "three", kernels)
    assert remote.returncode == 1 and "3 problems: 1 passed, 1 failed, 1 missing" in remote.stdout
    assert "no kernel for c" in remote.stdout
    again = service.cli("suite", "score", "three@1", kernels, "--json")
    assert "2 of 2 kernels need no upload" in again.stderr
    local = service.cli("suite", "score", problems, kernels, "--local", "--json", "--results", tmp_path / "r.jsonl")
    there, here = json.loads(again.stdout), json.loads(local.stdout)
    assert there["score"]["outcomes"] == here["score"]["outcomes"] and here["score"]["timed"] == 1
    assert service.cli("suite", "show", there["id"]).stdout == remote.stdout
    assert "model-x" in service.cli("suite", "leaderboard", "three").stdout
    assert "three@1" in service.cli("suite", "list").stdout
    for arguments, hint in [
        ((problems, kernels), "add --local"),
        (("three", kernels, "--reduce-sizes"), "needs --local"),
    ]:
        refused = service.cli("suite", "score", *arguments)
        assert refused.returncode == 2 and hint in refused.stderr
