"""Finding problems, matching kernels to them, the score, and scoring with no server."""

import json
import re

import pytest

from kernelgate import UsageError, score_suite
from kernelgate.client.remote import reference_names
from kernelgate.model.records import NAME_PATTERN, KernelResult
from kernelgate.model.report import Speedup
from kernelgate.suites import scores
from kernelgate.suites.kernels import find_kernels
from kernelgate.suites.problems import find_problems
from tests.support.snippets import EXAMPLES, RIGHT, WRONG
from tests.support.suites import GPU_MODE, KERNELBENCH, OURS, TASK, WORKLOAD, definition, folder_of, solution


def problems(folder, values=None, exclude=()):
    return find_problems(folder, values, False, exclude)


def names(folder, **options):
    return [problem.name for problem in problems(folder, **options)]


def matched(tmp_path, problem_files, kernel_files, samples=None):
    suite = problems(folder_of(tmp_path / "problems", problem_files))
    kernels = find_kernels(folder_of(tmp_path / "kernels", kernel_files), suite, samples)
    return [(kernel.problem, kernel.filename) for kernel in kernels]


def test_every_format_is_found_and_other_files_are_named(tmp_path, caplog):
    files = {"10_b.py": KERNELBENCH, "2_a.py": KERNELBENCH, "ours.py": OURS, "utils.py": "x = 1", "notes.md": ""}
    files |= {"add/task.yml": TASK, "add/reference.py": GPU_MODE, "add/solutions/reference.py": "x = 1"}
    files |= {"sol/definition.json": definition("long"), "sol/workload.jsonl": WORKLOAD, ".git/hidden.py": OURS}
    (folder_of(tmp_path, files) / "loop").symlink_to(tmp_path)
    assert names(tmp_path) == ["2_a", "10_b", "add", "ours", "sol"]
    assert caplog.messages == ["left out, as they define no problem: utils.py"]
    assert names(tmp_path, exclude=["*_?", "sol"]) == ["add", "ours"]
    assert "softmax" in names(EXAMPLES)


def test_a_trace_set_gives_its_definitions_and_takes_its_solutions(tmp_path):
    files = {"definitions/norm/twice.json": definition("twice"), "workloads/norm/twice.jsonl": WORKLOAD}
    files |= {f"solutions/norm/twice/{author}.json": solution("twice") for author in "ab"}
    assert matched(tmp_path, files, files) == [("norm/twice", f"solutions/norm/twice/{name}.json") for name in "ab"]
    assert names(tmp_path / "problems/definitions") == ["norm/twice"]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"utils.py": "x = 1"}, {}, "holds 0 problems"),
        ({"reference.py": OURS}, {}, "is one problem"),
        ({"a.py": OURS, "a/reference.py": OURS}, {}, "several problems named a"),
        ({"a.py": OURS, "b/definition.json": definition("b")}, {}, "--exclude:\n.*b cannot be used.*no workloads"),
        ({"a.py": OURS}, {"exclude": ["b"]}, "no problem's name matches b"),
        ({"a.py": KERNELBENCH}, {"values": {"rows": 1, "depth": 2}}, "no problem defines depth"),
    ],
)
def test_a_folder_that_is_no_suite_is_refused_with_the_cause(tmp_path, files, options, message):
    with pytest.raises(UsageError, match=message):
        problems(folder_of(tmp_path, files), **options)


def test_each_problem_gets_only_the_names_that_it_defines(tmp_path):
    found = problems(folder_of(tmp_path, {"a.py": KERNELBENCH, "b.py": OURS}), {"cols": 2, "PRECISION": "tf32"})
    assert [each.source().sizing.values for each in found] == [{"cols": 2, "PRECISION": "tf32"}, {"PRECISION": "tf32"}]


@pytest.mark.slow
def test_a_size_reaches_each_format_that_has_it(tmp_path):
    files = {"a.py": KERNELBENCH, "b/task.yml": TASK, "b/reference.py": GPU_MODE + "rows = 1", "utils.py": "x = 1"}
    files |= {"c/definition.json": definition("c"), "c/workload.jsonl": WORKLOAD}
    kernels = {"a.py": KERNELBENCH.replace("Model", "ModelNew"), "c.json": solution("c")}
    kernels |= {"b.py": GPU_MODE.replace("ref_kernel", "custom_kernel")}
    folders, results = (folder_of(tmp_path / "p", files), folder_of(tmp_path / "k", kernels)), tmp_path / "results"
    card = score_suite(*folders, set={"rows": 3, "size": 3, "n": 3}, benchmark=False, results=results)
    assert (card.score.fast_p["0"], card.adjusted) == (1, 3)
    sizes = [list(json.loads(line)["report"]["peer"]["sizes"]) for line in results.read_text().splitlines()]
    assert sorted(sizes) == [["n"], ["rows"], ["size"]]


def test_kernels_are_matched_by_name_in_each_layout(tmp_path, caplog):
    suite = {f"{name}.py": OURS for name in ("a", "b", "c", "d", "unanswered")}
    suite |= {"e/definition.json": definition("long"), "e/workload.jsonl": WORKLOAD}
    files = ["a.py", "a_sample_10.py", "a_sample_2_kernel.py", "b/kernel.py", "b/helper.py", "c/x.py", "c/y.py"]
    files += ["c/reference.py", "d/task.yml", "d/submission.py", "stray.py", "eval_results.json", "c/log.json"]
    kernels = dict.fromkeys(files, "{}") | {"any.json": solution("long")}
    assert matched(tmp_path, suite, kernels) == [
        *[("a", "a.py"), ("a", "a_sample_2_kernel.py"), ("a", "a_sample_10.py")],
        *[("b", "b"), ("c", "c/x.py"), ("c", "c/y.py"), ("d", "d/submission.py"), ("e", "any.json")],
    ]
    assert caplog.messages == ["left out, as they are named for no problem: stray.py"]
    assert [name for name, _ in matched(tmp_path, suite, kernels, samples=1)] == list("abcde")


def test_kernelbench_run_names_keep_their_levels_apart(tmp_path):
    suite = dict.fromkeys(["level1/1_a.py", "level1/19_b.py", "level2/19_c.py"], KERNELBENCH)
    kernels = {f"level_{level}_problem_19_sample_0_kernel.py": RIGHT for level in (1, 2, 3)}
    one, two, _ = kernels
    assert matched(tmp_path, suite, kernels) == [("level1/19_b", one), ("level2/19_c", two)]
    only_second = find_kernels(tmp_path / "kernels", problems(tmp_path / "problems/level2"), None)
    assert [kernel.filename for kernel in only_second] == [two]
    unlevelled = problems((tmp_path / "problems/level2").rename(tmp_path / "mine"))
    with pytest.raises(UsageError, match="levels 1 and 2"):
        find_kernels(tmp_path / "kernels", unlevelled, None)
    assert len(find_kernels(folder_of(tmp_path / "one", {one: RIGHT}), unlevelled, None)) == 1


def test_a_kernel_that_fits_two_problems_or_none_is_refused(tmp_path):
    suite = {"x/a.py": OURS, "y/a.py": OURS}
    with pytest.raises(UsageError, match=r"no kernel .* as a\.py would be"):
        matched(tmp_path, suite, {"b.py": RIGHT})
    assert matched(tmp_path, suite, {"y/a.py": RIGHT}) == [("y/a", "y/a.py")]
    with pytest.raises(UsageError, match="could be for x/a or y/a"):
        matched(tmp_path, suite, {"a.py": RIGHT})


def test_references_get_valid_and_distinct_names():
    found = reference_names("s", ["level1/19_ReLU", "x/a", "y/a", "é b", "w" * 99 + "1", "w" * 99 + "2"])
    assert found[0] == "s.19_ReLU" and len(set(found)) == 6
    assert all(re.fullmatch(NAME_PATTERN, name) for name in found)


def score(*problems):
    """Each problem is a list of outcomes, or of speed-ups for kernels that passed."""

    def kernel(result):
        if isinstance(result, str):
            return KernelResult(number=0, filename="k", outcome=result)
        speedup = Speedup(value=result, low=result, high=result)
        return KernelResult(number=0, filename="k", outcome="passed", speedup=speedup)

    return scores.score_of([scores.problem_result("p", map(kernel, results)) for results in problems])


def test_fast_p_is_strict_and_over_all_problems():
    found = score(
        [1.0], [0.5], ["failed", 2.0, 16.0, "passed"], ["passed"], [], ["failed", "inconclusive"], ["error"], [2.0]
    )
    assert found.fast_p == {"0": 5 / 8, "0.5": 3 / 8, "0.8": 3 / 8, "1": 2 / 8, "1.5": 2 / 8, "2": 1 / 8}
    assert scores.describe_outcomes(found) == "5 passed, 1 inconclusive, 1 error, 1 missing"
    assert (found.geomean, found.geomean_of_timed) == pytest.approx((32 ** (1 / 8), 2))
    assert (found.samples, found.timed) == (4, 4)


def test_only_a_whole_interval_counts_and_own_kernels_are_scored_apart():
    def passed(low, value, own_kernel):
        speedup = Speedup(value=value, low=low, high=2 * value)
        return KernelResult(number=0, filename="k", outcome="passed", speedup=speedup, own_kernel=own_kernel)

    problems = [[passed(0.9, 1.1, True)], [passed(3, 4, False), passed(1.2, 1.3, True)]]
    found = scores.score_of([scores.problem_result("p", kernels) for kernels in problems])
    assert (found.fast_p["1"], found.plain_fast_p["1"], found.geomean) == (0.5, 1, pytest.approx(2))
    assert (found.fast_p["2"], found.own_fast_p["2"], found.own_fast_p["1"], found.own_fast_p["0"]) == (0.5, 0, 0.5, 1)


def test_leaving_kernels_out_never_raises_the_standing():
    whole, picked = score([9.0], [0.1], [1.1], ["failed"]), score([9.0], [], [], [])
    assert picked.geomean < whole.geomean and scores.merit(picked) < scores.merit(whole)


@pytest.mark.slow
def test_local_scoring_resumes_and_judges_again_only_what_changed(tmp_path):
    suite = folder_of(tmp_path / "problems", {f"{name}.py": OURS for name in "abcd"})
    kernels = folder_of(tmp_path / "kernels", {"a.py": RIGHT, "b.py": WRONG, "c.py": ""})
    results = tmp_path / "results.jsonl"

    def judged(**options):
        before = results.read_bytes() if results.exists() else b""
        card = score_suite(suite, kernels, results=results, **{"benchmark": False} | options)
        lines = results.read_bytes().removeprefix(before).strip().splitlines()
        return sorted(json.loads(line)["filename"] for line in lines), [problem.outcome for problem in card.problems]

    def interrupt(progress):
        if progress.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        judged(progress=interrupt)
    outcomes = ["passed", "failed", "failed", "missing"]
    (left,) = {"a.py", "b.py"} - {json.loads(results.read_bytes())["filename"]}  # either may end first
    assert judged() == ([left], outcomes)
    assert judged() == ([], outcomes)
    results.write_bytes(results.read_bytes()[:-40])
    assert judged() == ([left], outcomes)
    folder_of(kernels, {"b.py": RIGHT})
    assert judged() == (["b.py"], ["passed", "passed", "failed", "missing"])
    folder_of(suite, {"a.py": OURS.replace("* 2", "* 3")})
    assert judged() == (["a.py"], ["failed", "passed", "failed", "missing"])
    assert judged(timeout=99)[0] == judged(set={"PRECISION": "tf32"})[0] == ["a.py", "b.py"]


def test_a_file_that_holds_something_else_is_not_written_to(tmp_path):
    folder_of(tmp_path, {"problems/a.py": OURS, "kernels/a.py": RIGHT, "notes.txt": "mine"})
    with pytest.raises(UsageError, match="is not a results file"):
        score_suite(tmp_path / "problems", tmp_path / "kernels", results=tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"
