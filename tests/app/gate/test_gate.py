"""kernelgate.toml, the checks that a change must pass, and what a report means for one."""

import pytest

from kernelgate.formats.source import Source
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate_app.gate import config, loading, running, trees, wording
from kernelgate_app.gate.git import Repository
from kernelgate_app.gate.results import Result, Summary
from kernelgate_app.gate.selection import Task, _is_triggered, select
from kernelgate_app.gate.trees import Change, Folder
from tests.app.gate.repositories import ALSO_RIGHT, CHECK, FILES, REFERENCE, Repo, report
from tests.support.snippets import RIGHT, WRONG

KERNEL, TOML = "kernels/double.py", "kernelgate.toml"
OTHER = CHECK.replace('"double"', '"other"').replace("kernels/double", "kernels/other")


def check_with(lines=""):
    return config.parse((CHECK + lines).encode())["double"]


@pytest.fixture(params=["committed", "not committed"])
def changing(request, repo):
    """Makes a change, and gives the outcome before anything is judged, with the jobs."""

    def changing(files):
        committed = request.param == "committed"
        (repo.commit if committed else repo.write)(files)
        change = Repository(repo.folder).change("main", committed=committed)
        outcome = Summary.of(change, select(change), None)
        prepared = [loading.prepare(task, change) for task in outcome.selection.tasks]
        outcome.results = [result for result, _ in prepared]
        return outcome, [job for _, job in prepared]

    return changing


def titles(outcome):
    return [task.title for task in outcome.selection.tasks]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "check: there must be one or more"),
        ("[check]\nname = 'a'", "double brackets"),
        ("[[checks]]", "unknown key 'checks'; did you mean check?"),
        ("name = ", "it is not TOML"),
        ("a = " + "[" * 5000, "it is not TOML"),
        (CHECK + CHECK, "check 2: name: double is used twice"),
        (CHECK.replace("submission", "#"), "check 1 (double): submission: is missing"),
        (CHECK.replace('"double"', '"a|b"'), "check 1: name: must be"),
        (CHECK.replace("refs/double.py", "refs/double"), "reference: must be a file ending in .py"),
        (CHECK.replace("refs/", "/etc/"), "reference: must be a path inside"),
        (CHECK.replace("kernels/", "../"), "submission: must be a path inside"),
        (CHECK.replace("kernels/double.py", ".git/config"), "submission: must be a path inside"),
        (CHECK + "entry = 'kernel'", "entry: must look like"),
        (CHECK + "paths = 'src'", "paths: Input should be a valid list"),
        (CHECK + "paths = ['!docs']", "paths: knows the wildcards"),
        (CHECK + "equivalence = 'exact'", "equivalence: Input should be 'numeric'"),
        (CHECK + "max_slowdown = 5", "did you mean max_slowdown_percent?"),
        (CHECK + "max_slowdown_percent = nan", "max_slowdown_percent: Input should be a finite"),
        (CHECK + "max_slowdown_percent = 5\nbenchmark = false", "max_slowdown_percent: needs timing"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_refused_by_its_key(text, words):
    with pytest.raises(config.ConfigError) as caught:
        config.parse(text.encode())
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("pattern", "matches", "misses"),
    [
        ("src", "src/a/b.cu", "src2/b.cu"),
        ("./src/*.cu", "src/b.cu", "src/a/b.cu"),
        ("src/**/*.cu", "src/b.cu", "src/b.cuh"),
        ("**/pins.tx?", "a/b/pins.txt", "a/pins_txt"),
    ],
)
def test_paths_trigger_a_check_and_its_submission_always_does(tmp_path, pattern, matches, misses):
    check = check_with(f"paths = ['{pattern}']")
    changes = [Change(Folder(tmp_path), paths={path}) for path in (matches, KERNEL, misses)]
    assert [_is_triggered(check, change) for change in changes] == [True, True, False]


def test_a_change_cannot_take_away_its_check(changing):
    outcome, (job,) = changing({TOML: None, "refs/double.py": None, KERNEL: WRONG})
    assert job.reference.files == {"reference.py": REFERENCE.encode()}
    assert [notice.subject for notice in outcome.selection.notices] == ["refs/double.py", "double"]


def test_a_change_cannot_point_its_check_at_a_decoy(changing):
    outcome, jobs = changing({TOML: CHECK.replace(KERNEL, "decoy.py"), "decoy.py": RIGHT, KERNEL: WRONG})
    assert titles(outcome) == ["double", "double (as proposed)"]
    assert jobs[0].submission.files == {"double.py": WRONG.encode()}


def test_a_renamed_submission_fails_until_its_check_follows_it(changing):
    outcome, _ = changing({KERNEL: None, "kernels/twice.py": RIGHT})
    assert outcome.state == "failed" and "If it has moved" in outcome.results[0].cause
    outcome, (job,) = changing({TOML: CHECK.replace(KERNEL, "kernels/twice.py")})
    assert (job.submission.name, job.rival.name, titles(outcome)) == ("kernels/twice.py", KERNEL, ["double"])


def test_a_new_check_runs_at_once_and_others_do_not(changing):
    outcome, _ = changing({TOML: CHECK + OTHER, "kernels/other.py": RIGHT})
    assert titles(outcome) == ["other (as proposed)"] and outcome.selection.unaffected == 1
    assert outcome.results[0].earlier == "absent"


def test_a_branch_that_is_behind_answers_only_for_its_own_change(repo, changing):
    repo.commit_on_main({TOML: CHECK + "equivalence = 'bitwise'\n" + OTHER, "kernels/other.py": RIGHT, KERNEL: WRONG})
    outcome, (job,) = changing({KERNEL: ALSO_RIGHT})
    assert outcome.selection.notices == [] and job.check.equivalence == "bitwise"
    assert job.rival.files == {"double.py": RIGHT.encode()}


def test_a_bad_file_on_the_base_fails_every_change(repo, changing):
    repo.commit_on_main({TOML: "[[check]]"})
    outcome, _ = changing({"README.md": ""})
    assert outcome.state == "failed" and "on the base branch: check 1: name" in outcome.selection.problems[0]


@pytest.mark.parametrize("link", [KERNEL, "kernels"])
def test_a_link_is_never_followed(repo, changing, tmp_path, link):
    (tmp_path / "double.py").write_text(RIGHT)
    repo.git("rm", "-rq", link)
    (repo.folder / link).parent.mkdir(exist_ok=True)
    (repo.folder / link).symlink_to(tmp_path / "double.py" if link == KERNEL else tmp_path)
    outcome, jobs = changing({})
    assert jobs == [None] and outcome.state == "failed" and "is a link" in outcome.results[0].cause


@pytest.mark.parametrize("top", ["src/pack", "src", "."])
def test_a_folder_is_read_as_verify_reads_it(repo, top):
    files = {"src/pack/__init__.py": "", "src/pack/ops.py": "\n\n" + RIGHT, "src/pack/.env": "x", "src/packed.py": "1"}
    commit = Repository(repo.folder).commit(repo.commit(files))
    for tree in (commit, trees.Folder(repo.folder)):
        source, origins = trees.load(tree, top)
        assert source.files == Source.from_path(repo.folder / top).files
        assert all((repo.folder / origins[name]).read_bytes() == data for name, data in source.files.items())
    check = check_with("entry = 'pack.ops:kernel'").model_copy(update={"submission": top})
    result, _ = loading.prepare(Task(check=check, source="head"), trees.Change(commit))
    assert (result.entry_point.path, result.entry_point.line) == ("src/pack/ops.py", 3)


def test_a_folder_that_is_too_large_is_refused_before_it_is_read():
    commit = trees.Commit("", {f"big/{n}.py": trees.Entry(True, 2**20) for n in range(65)}, pytest.fail)
    with pytest.raises(BadFileError, match="more than 64 MiB"):
        trees.load(commit, "big")


def test_named_references_inside_the_repository_come_from_the_base(repo):
    repo.commit({"refs/double.py": "lax = True", "refs/double@2.py": "lax = True"})
    resolve = running.resolver(
        str(repo.folder / "refs"), Repository(repo.folder).change("main", committed=True), repo.folder
    )
    assert resolve("double").files == {"reference.py": REFERENCE.encode()}
    with pytest.raises(UsageError, match=r"^refs holds no triple\.py"):
        resolve("triple")


def test_paths_that_match_no_file_are_named(changing):
    paths = ["kernel/*.py", "kernels/*.cu", "kernels/d*.py", "**/double.py", "refs", "ref", "README.md", "README.md/*"]
    outcome, _ = changing({TOML: CHECK + OTHER + f"paths = {paths}", "kernels/other.py": RIGHT})
    (result,) = outcome.results
    assert result.idle_paths == ["kernel/*.py", "kernels/*.cu", "ref", "README.md/*"]
    result.report = report()
    assert "in its paths, kernel/*.py matches no file" in wording.describe(outcome, result)


def test_the_file_may_be_below_the_repositorys_top(tmp_path):
    repo = Repo(tmp_path / "whole")
    repo.start({f"sub/{path}": text for path, text in FILES.items()})
    repo.commit({f"sub/{KERNEL}": WRONG, KERNEL: RIGHT, "README.md": ""})
    for committed in (True, False):
        assert Repository(repo.folder / "sub").change("main", committed=committed).paths == {KERNEL}


def timed(value, low, high):
    return {"rival": {"name": KERNEL, "verdict": "passed", "speedup": {"value": value, "low": low, "high": high}}}


INTERPRETED = {"environment": report().environment.model_dump() | {"triton_interpreted": True}}


@pytest.mark.parametrize(
    ("percent", "earlier", "fields", "state", "words"),
    [
        (None, "different", timed(0.1, 0.1, 0.1), "passed", None),
        (10, "different", timed(0.93, 0.92, 0.94), "passed", None),
        (10, "different", timed(0.8, 0.78, 0.9), "failed", "needs 0.91x"),
        (10, "different", timed(0.85, 0.7, 1.0), "inconclusive", "too noisy"),
        (0, "different", timed(0.97, 0.96, 0.98), "passed", None),
        (10, "different", INTERPRETED, "inconclusive", "never timed"),
        (10, "different", {}, "inconclusive", "nothing was timed"),
        (10, "different", {"rival": {"name": "", "verdict": "error", "reason": "it died"}}, "inconclusive", "it died"),
        (10, "different", {"rival": {"name": "", "verdict": "failed"}}, "passed", "submission does not pass"),
        (10, "absent", {}, "passed", "the submission is new"),
        (10, "unknown", {}, "passed", "no base commit"),
        (10, "same", INTERPRETED, "passed", "what it imports are unchanged"),
        (10, "different", timed(9, 9, 9) | {"verdict": "inconclusive"}, "inconclusive", None),
    ],
)
def test_the_allowed_slowdown(percent, earlier, fields, state, words):
    check = check_with("" if percent is None else f"max_slowdown_percent = {percent}")
    result = Result(task=Task(check=check, source="base"), earlier=earlier, report=report(**fields))
    assert result.state == state
    assert result.speed_remark is None if words is None else words in result.speed_remark
