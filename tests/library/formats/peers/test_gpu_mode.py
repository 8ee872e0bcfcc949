"""The problems here are written for these tests, in GPU MODE's format."""

import pytest

from kernelgate import UsageError
from kernelgate.formats import archives
from kernelgate.formats.peers.directives import read_directives
from kernelgate.formats.source import Source
from kernelgate.model.errors import BadFileError
from tests.support.snippets import assert_passed, the_finding

TASK = """
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "task.py", "source": "task.py"}
  - {"name": "utils.py", "source": "../utils.py"}
  - {"name": "reference.py", "source": "reference.py"}
  - {"name": "eval.py", "source": "../eval.py"}
tests:
  - {"size": 31, "seed": 1}
  - {"size": 64, "seed": 2}
benchmarks:
  - {"size": 1000, "seed": 3}
"""
REFERENCE = """
import torch
from utils import close

def generate_input(size, seed):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    return torch.rand(size, device="cuda", generator=generator), torch.empty(size, device="cuda")

def ref_kernel(data):
    return data[0].double().abs().cumsum(0)

def check_implementation(data, output):
    return close(output, ref_kernel(data))
"""
CLOSE = "def close(given, due):\n    return bool((given - due).abs().max() < 0.01), 'too far'\n"


@pytest.fixture
def problem(put):
    def problem(reference=REFERENCE, task=TASK):
        put("set/utils.py", CLOSE)
        put("set/scan/task.py", "input_t = output_t = object\n")
        put("set/scan/solutions/secret.py", "x = 1\n")
        put("set/scan/reference.py", reference)
        return put("set/scan/task.yml", task).parent

    return problem


@pytest.fixture
def kernel(put):
    opening = "#!POPCORN leaderboard scan\nimport torch\nfrom task import input_t\ndef custom_kernel(data: input_t):\n"
    return lambda body: put("submission.py", f"{opening}    x, out = data\n    {body}\n")


@pytest.mark.parametrize("body", ["return torch.cumsum(x.abs(), 0, out=out)", "return x.abs().double().cumsum(0)"])
def test_a_kernel_may_fill_the_buffer_or_ignore_it(judge, problem, kernel, body):
    report = judge(problem(), kernel(body))
    assert_passed(report)
    assert (report.peer.format, report.peer.passed) == ("GPU MODE", True)
    assert report.coverage.largest_point == {"size": 1000}


def test_the_checker_is_reported_beside_our_verdict(judge, problem, kernel):
    report = judge(problem(), kernel("return x.cumsum(0)"))
    assert "GPU MODE's own rule (check_implementation) passes it in 5 cases" in the_finding(report).patterns


def test_a_checker_that_refuses_a_right_kernel_is_a_warning(judge, problem, kernel):
    strict = REFERENCE.replace("return close(output, ref_kernel(data))", "ref_kernel(data); return 'never good'")
    report = judge(problem(strict), kernel("return x.abs().cumsum(0)"))
    assert_passed(report)
    assert "fails it: never good" in report.warnings[-1]


def test_a_kernel_may_not_count_on_a_clear_buffer(judge, problem, kernel):
    assert "is nan" in the_finding(judge(problem(), kernel("return out.add_(x.abs().cumsum(0))"))).message


def test_a_failure_is_shown_at_the_lightest_point_that_has_it(judge, problem, kernel):
    finding = the_finding(judge(problem(), kernel("return x.abs().cumsum(0) + (len(x) > 40)")))
    assert finding.case.point == {"size": 64}


def test_the_checker_decides_where_answers_are_not_unique(judge, problem, kernel):
    roots = REFERENCE.replace("data[0].double().abs().cumsum(0)", "data[0].sqrt()")
    roots = roots.replace("close(output, ref_kernel(data))", "close(output * output, data[0])")
    report = judge(problem(roots), kernel("return -x.sqrt()"))
    assert_passed(report)
    assert any("check_implementation decides" in note for note in report.notes)
    assert the_finding(judge(problem(roots), kernel("return x.clone()"))).kind == "check_failed"


@pytest.mark.slow
def test_benchmarks_that_are_too_large_are_left_out_only_on_request(judge, problem, kernel):
    folder, right = problem(task=TASK.replace("1000", "10000000000")), kernel("return x.abs().cumsum(0)")
    report = judge(folder, right)
    assert report.verdict == "inconclusive" and "--reduce-sizes" in report.reason
    report = judge(folder, right, reduce_sizes=True, benchmark=True)
    assert_passed(report)
    assert report.peer.reduced and report.timings[0].point == {"size": 64}


def test_a_problem_is_the_same_from_a_folder_its_task_file_and_an_archive(problem, tmp_path):
    source = Source.of_reference(folder := problem())
    assert set(source.files) == {"task.yml", "task.py", "utils.py", "reference.py"}
    whole = Source.from_bytes("set.zip", archives.pack(Source.from_path(tmp_path / "set").files))
    stored = Source.from_bytes("stored.zip", archives.pack(source.files))
    others = Source.of_reference(folder / "task.yml"), whole.as_reference(), stored.as_reference()
    assert {other.digest for other in others} == {source.digest}


@pytest.mark.parametrize("source", ["../notes.txt", "../.hidden.py", "../../../far.py", "{top}/set/utils.py"])
def test_a_task_cannot_gather_other_files(put, tmp_path, source):
    for name in ("a/set/notes.txt", "a/set/.hidden.py", "far.py", "set/utils.py"):
        put(name, "x = 1\n")
    for name in ("task.py", "reference.py"):
        put(f"a/set/scan/{name}", "x = 1\n")
    task = put("a/set/scan/task.yml", TASK.replace("../utils.py", source.format(top=tmp_path)))
    with pytest.raises(BadFileError, match="missing or out of reach"):
        Source.of_reference(task)


@pytest.mark.parametrize(
    ("task", "words"),
    [(TASK + "  - 5\n", "benchmarks.1"), (TASK + "]", "is not YAML"), (TASK + "multi_gpu: true\n", "several GPUs")],
)
def test_a_bad_task_is_the_references_fault(judge, problem, kernel, task, words):
    report = judge(problem(task=task), kernel("return x"))
    assert (report.verdict, report.at_fault) == ("error", "reference") and words in report.reason


def test_a_reference_file_alone_names_the_folder(judge, problem, kernel):
    assert "give the folder with its task.yml" in judge(problem() / "reference.py", kernel("return x")).reason


def test_directives_are_read_from_the_opening_comments():
    code = b"# mine\n#!POPCORN leaderboard scan\n//!POPCORN gpus A100 H100\n\n#!POPCORN x\n"
    directives = read_directives("k.py", code)
    assert (directives.leaderboard, directives.gpus) == ("scan", ["A100", "H100"])
    assert directives.hardware_among(["amd-epyc", "nvidia-h100-80gb-hbm3"]) == "nvidia-h100-80gb-hbm3"
    assert directives.hardware_among(["nvidia-a10"]) is None


@pytest.mark.parametrize("code", ["#!POPCORN board x", "#!POPCORN gpu", "#!POPCORN gpu A\n#!POPCORN gpus B"])
def test_a_bad_directive_is_refused(code):
    with pytest.raises(UsageError, match=r"k\.py"):
        read_directives("k.py", code.encode())
