import pytest

import kernelgate
from tests.support.snippets import DOUBLE, RIGHT, assert_passed, the_finding


@pytest.mark.parametrize(
    ("source", "kind", "words", "line"),
    [
        ("x = 1\ndef kernel(x)\n    return x", "syntax_error", "does not parse", 3),
        ("def mine(x):\n    return x * 2", "no_entry_point", "`kernel(*inputs)` or `forward_backward", None),
        ("@triton.jit\ndef kernel(x):\n    pass", "no_entry_point", "is a Triton kernel", None),
        ("class kernel(torch.nn.Module):\n    pass", "no_entry_point", "must be a function", None),
        ("def forward_backward(x):\n    return x, []", "no_entry_point", "one scalar", None),
        ("\n\n1 / 0", "raised", "importing it raised ZeroDivisionError", 2),
        ("def kernel(x):\n    raise KeyError('lost')", "raised", "`kernel` raised KeyError: 'lost'", 3),
        ("def kernel(x, y):\n    return x", "raised", "missing 1 required positional argument", None),
        ("import sys\ndef kernel(x):\n    sys.exit(0)", "raised", "SystemExit", 4),
        ("import os\ndef kernel(x):\n    os.abort()", "crashed", "killed by SIGABRT", None),
        ("import ctypes\ndef kernel(x):\n    ctypes.string_at(1)", "crashed", "killed by SIGSEGV", None),
        ("import os\nos._exit(0)", "crashed", "exited with status 0", None),
        ("def kernel(x):\n    pass", "bad_output", "returns None as output; the reference returns a tensor", None),
        ("def kernel(x):\n    return (x * 2,)", "bad_output", "a tensor as output[0]", None),
        ("def kernel(x):\n    return (x * 2).numpy()", "bad_output", "is a ndarray", None),
        ("def kernel(x):\n    return (x * 2)[None]", "wrong_shape", "has shape [1, 1], expected [1]", None),
        ("def kernel(x):\n    return x.double() * 2", "wrong_dtype", "has dtype float64, expected float32", None),
        ("def kernel(x):\n    return x.mul_(2)", "input_changed", "it changed x", None),
    ],
)
def test_the_finding_names_the_cause(verify, source, kind, words, line):
    finding = the_finding(verify(source))
    assert (finding.kind, finding.line) == (kind, line)
    assert words in finding.message


@pytest.mark.parametrize("source", ["while True:\n    pass", "import time\ndef kernel(x):\n    time.sleep(600)"])
def test_a_hang_fails_and_the_next_job_runs(verify, source):
    assert the_finding(verify(source, timeout=1)).message == "it was still running after 1 s"
    assert_passed(verify(RIGHT))


def test_writing_just_past_an_input_is_seen(verify):
    source = """
        def kernel(x):
            x = x.contiguous()
            if x.storage_offset():
                x.as_strided([len(x) + 1], [1])[-1] = 0
            return x * 2
    """
    assert the_finding(verify(source)).message == "it wrote to memory next to x"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import no_such_package_anywhere", "imports no_such_package_anywhere"),
        ("def kernel(x):\n    torch.cuda.CUDAGraph()\n    return x * 2", "needs a GPU"),
        ("def kernel(x):\n    return x.to('cuda:1') * 2", "needs a GPU"),
    ],
)
def test_what_this_machine_lacks_is_inconclusive(verify, source, words):
    report = verify(source)
    assert (report.verdict, report.at_fault) == ("inconclusive", None)
    assert words in report.reason


@pytest.mark.parametrize(("content", "words"), [(b"", "is empty"), (b"\x7fELF\x02\x00\x00", "is a binary file")])
def test_a_file_that_is_not_source_is_its_owners_fault(write, tmp_path, content, words):
    (path := tmp_path / "odd.py").write_bytes(content)
    assert words in the_finding(kernelgate.verify(write("reference.py", DOUBLE), path)).message
    report = kernelgate.verify(path, write("right.py", RIGHT))
    assert (report.verdict, report.at_fault) == ("error", "reference")
    assert words in report.reason


def test_refusing_strided_inputs_is_allowed_and_listed(verify):
    report = verify("def kernel(x):\n    assert x.is_contiguous(), 'dense only'\n    return x * 2")
    assert_passed(report)
    assert any("declined" in gap and "dense only" in gap for gap in report.coverage.not_checked)


def test_what_a_submission_writes_cannot_steer_a_terminal(verify):
    report = verify("def kernel(x):\n    print('\\x1b[2Jhello\\0')\n    raise ValueError('\\x1b]0;title\\x07\\ud800')")
    assert "hello" in report.log
    assert not {"\x1b", "\0", "\x07"} & set(report.log + the_finding(report).message)


@pytest.mark.parametrize("options", [{"seed": -1}, {"timeout": 0}, {"entry": "kernel"}, {"equivalence": "exact"}])
def test_a_bad_argument_is_named(verify, options):
    with pytest.raises(kernelgate.UsageError, match=next(iter(options))):
        verify(RIGHT, **options)
