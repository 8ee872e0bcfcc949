import pytest

from tests.support.snippets import DOUBLE, RIGHT, assert_passed


def changed(old, new):
    assert old in DOUBLE
    return DOUBLE.replace(old, new)


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (changed("(x):", "(x)"), "does not parse: expected ':' (reference.py:2)"),
        (changed("def make_inputs", "def other"), "does not define `make_inputs`"),
        (changed("x * 2", "x.nope()"), "`reference` raised AttributeError"),
        (changed("x * 2", "x * 2 if len(x) < 90 else 1 / 0"), "ZeroDivisionError"),
        (changed("x * 2", "__import__('os').abort()"), "its process was killed by SIGABRT"),
        (changed("make_inputs(n)", "make_inputs(size)"), "unexpected keyword argument 'n'"),
        (changed("(torch.randn(n),)", "(object(),)"), "x is a object"),
        (changed("x * 2", "x * __import__('random').random()"), "it is random"),
        (changed("x * 2", "x * torch.nan"), "only 0 of"),
        (changed("x * 2", "torch.from_numpy(x.numpy() * 2)"), "outside PyTorch, through Tensor.numpy"),
        (changed("range(1, 100)", "[]"), "DOMAIN['n'] must be a non-empty"),
        (changed('{"n": 256}', '{"m": 256}'), "BENCHMARKS[0] has the keys ['m']"),
        (changed("BENCHMARKS", "BENCHMARK"), "`BENCHMARK` is not a setting; did you mean `BENCHMARKS`?"),
        (DOUBLE + "tolerance = {'atol': 1}", "did you mean `TOLERANCE`?"),
        (DOUBLE + "TOLERANCE = {'abs': 1}", "TOLERANCE has the key 'abs'"),
        (DOUBLE + "PRECISION = 'half'", "PRECISION is 'half'"),
        (DOUBLE + "FIXED_VALUES = ['xs']", "FIXED_VALUES names 'xs', which is not an input; did you mean 'x'?"),
        (DOUBLE + "def valid(n):\n    return False", "valid() refused all"),
        (DOUBLE + "def check(inputs, outputs):\n    assert False", "fails against itself"),
    ],
)
def test_an_unusable_reference_is_blamed_with_the_reason(verify, reference, words):
    report = verify(RIGHT, reference)
    assert (report.verdict, report.at_fault, report.findings) == ("error", "reference", [])
    assert words in report.reason


def test_a_helper_that_resembles_a_setting_is_not_a_misspelling(verify):
    report = verify(RIGHT, "PRECISIONS = [torch.float32]\n" + changed("randn(n)", "randn(n, dtype=PRECISIONS[0])"))
    assert_passed(report)
    assert report.warnings == []


def test_a_generator_with_a_fixed_seed_is_not_randomness(verify):
    noise = "torch.rand(len(x), generator=torch.Generator().manual_seed(3))"
    assert_passed(verify(f"def kernel(x):\n    return {noise} * x", changed("x * 2", f"x * {noise}")))


def test_a_constant_output_gets_a_warning(verify):
    report = verify("def kernel(x):\n    return torch.zeros_like(x)", changed("x * 2", "x - x"))
    assert_passed(report)
    assert [warning.partition(":")[0] for warning in report.warnings] == ["the reference's output is constant"]


def test_an_ignored_input_gets_a_warning(verify):
    reference = changed("reference(x)", "reference(x, bias)").replace("(n),)", "(n), torch.randn(n))")
    report = verify("def kernel(x, bias):\n    return x * 2", reference)
    assert report.warnings == ["the reference ignores its input bias"]


def test_an_output_that_rounding_swamps_gets_a_warning(verify):
    both = "x * 2, (x + 1e6) - 1e6"
    report = verify(f"def kernel(x):\n    return {both}", changed("x * 2", both))
    assert [warning.partition(":")[0] for warning in report.warnings] == ["output[1] is checked only loosely"]
