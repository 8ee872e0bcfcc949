"""A fallback does not pass in place of the path that production takes."""

import kernelgate
from tests.support.snippets import DOUBLE, RIGHT, assert_passed, triton_double

OPTIONAL = "try:\n    from absent_package.ops import double\nexcept ImportError:\n    double = None\n"


def test_other_errors_may_be_caught_and_a_missing_package_may_not(verify):
    assert_passed(verify("try:\n    {}[0]\nexcept KeyError:\n    pass\n" + RIGHT))
    report = verify(OPTIONAL + "def kernel(x):\n    return double(x) if double and len(x) > 50 else x * 2")
    assert (report.verdict, report.reason_code) == ("inconclusive", "missing_package")


def test_an_optional_package_that_no_call_uses_is_no_obstacle(verify):
    report = verify(OPTIONAL + "def kernel(x):\n    return x + x if not isinstance(x, double) else None")
    assert_passed(report)
    assert [gap.code for gap in report.coverage.gaps] == ["other_path"]


def test_kernels_that_are_never_launched_are_inconclusive(verify):
    report = verify(triton_double(["pass"]) + RIGHT)
    assert (report.verdict, report.reason_code) == ("inconclusive", "no_launch")


def test_a_library_may_hold_kernels_that_the_entry_never_names(write, tmp_path):
    write("package/ops.py", triton_double(["pass"]) + "def plain(x):\n    return x + x\n")
    write("package/unlaunched.py", "import ops\ndef kernel(x):\n    return x + x if len(x) < 999 else ops.kernel(x)\n")
    write("package/submission.py", "from ops import plain as kernel\n")
    paths = write("reference.py", DOUBLE), tmp_path / "package"
    assert_passed(kernelgate.verify(*paths, benchmark=False))
    assert kernelgate.verify(*paths, benchmark=False, entry="unlaunched:kernel").reason_code == "no_launch"


def test_a_checkout_may_ask_for_its_own_version_and_lacks_what_installing_builds(write, tmp_path):
    asking = "from importlib import metadata\ntry:\n    metadata.version('mine')\nexcept Exception:\n    pass\n"
    write("mine/__init__.py", asking + RIGHT)
    write("mine/compiled.py", "from mine._C import kernel\n")
    paths = write("reference.py", DOUBLE), tmp_path / "mine"
    assert_passed(kernelgate.verify(*paths, benchmark=False))
    assert kernelgate.verify(*paths, benchmark=False, entry="mine.compiled:kernel").reason_code == "missing_package"


ASKS = "import importlib.util\nHAS_IT = importlib.util.find_spec('absent_attention.ops') is not None\n"


def test_asking_for_a_package_takes_the_path_that_has_it(verify):
    body = "def kernel(x):\n    if HAS_IT:\n        from absent_attention import ops\n        return ops.f(x)\n"
    report = verify(ASKS + body + "    return x * 2\n")
    assert (report.verdict, report.reason_code) == ("inconclusive", "missing_package")


def test_a_library_that_asks_is_told_the_truth_and_the_report_says_so(write, tmp_path):
    write("upload/library/__init__.py", ASKS + "assert not HAS_IT\n")
    write("upload/submission.py", "import library\n\ndef kernel(x):\n    return x * 2\n")
    report = kernelgate.verify(write("reference.py", DOUBLE), tmp_path / "upload", benchmark=False)
    assert_passed(report)
    assert "its path with absent_attention" in " ".join(report.coverage.not_checked)
