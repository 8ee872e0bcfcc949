"""Triton bodies in a structural check, with nothing declared."""

import pytest

from tests.support.snippets import assert_passed, the_finding, triton_double

pytestmark = pytest.mark.slow
LOAD = "x = tl.load(x_ptr + at, mask=live)"


@pytest.fixture
def structural(verify):
    return lambda *sources: verify(*sources, equivalence="structural", try_uses=False)


def storing(value, *before, **options):
    return triton_double([LOAD, *before, f"tl.store(y_ptr + at, {value}, mask=live)"], **options)


def test_most_of_the_language_is_followed(structural):
    source = storing(
        "tl.fma(back, one, tl.sum(tl.where(same, sums, 0.0), 1))",
        "left, right = tl.split(tl.join(x, -x))",
        "square = tl.reshape(tl.maximum(left, 0.0) - tl.maximum(right, 0.0), (2, 16))",
        "back = tl.reshape(tl.trans(square.T), (BLOCK,))",
        "same = at[:, None] == at[None, :]",
        "one = tl.exp(tl.zeros_like(x)) + (x > 1).to(tl.float32) * 0.1 - tl.where(x > 1, 1 / 10, 0.0)",
        "sums = tl.dot(same.to(tl.float32), tl.where(same, x[None, :], 0.0), input_precision='ieee')",
    )
    report = structural(source)
    assert_passed(report)
    assert report.structure.claim.endswith("integer inputs")


def test_descriptors_from_the_host_are_followed(structural):
    source = """
        from triton.tools.tensor_descriptor import TensorDescriptor

        @triton.jit
        def double(source, target):
            at = [tl.program_id(0) * 32]
            target.store(at, 2 * source.load(at))

        def kernel(x):
            x = torch.nn.functional.pad(whole := x, (0, -len(x) % 4 + 4))
            y = torch.empty_like(x)
            double[(triton.cdiv(len(x), 32),)](*(TensorDescriptor.from_tensor(each, [32]) for each in (x, y)))
            return y[: len(whole)]
    """
    assert_passed(structural(source))


def test_atomic_sums_and_a_store_that_is_read_again_are_followed(structural):
    before = "tl.store(y_ptr + at, 3 * x, mask=live)", "tl.debug_barrier()"
    lines = [LOAD, *before, "tl.atomic_add(y_ptr + at, 2 * x - tl.load(y_ptr + at, mask=live), mask=live)"]
    assert_passed(structural(triton_double(lines)))


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (storing("2 * tl.minimum(x, 3e9)"), 7),
        (storing("2 * x", "if tl.program_id(0) == 2: x = tl.where(x == 12345, 0.0, x)"), 7),
        (
            storing(
                "2 * x",
                "if BLOCK == 16: x = tl.minimum(x, 3e9)",
                decorator="@triton.autotune([triton.Config({'BLOCK': size}) for size in (32, 16)], ['n'])\n",
                launch="",
                grid="lambda meta: (triton.cdiv(len(x), meta['BLOCK']),)",
            ),
            8,
        ),
    ],
    ids=["a clamp", "one value in a later program", "one autotune config"],
)
def test_a_rare_fault_inside_a_kernel_is_named_with_its_line(structural, source, line):
    report = structural(source)
    assert report.verdict in ("failed", "inconclusive")
    assert str(report.structure.divergence.submission[0]) == f"submission.py:{line}"


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("if tl.max(x) > 1e30: x = x * 0", "branches or loops"),
        ("x = x.to(tl.int32, bitcast=True).to(tl.float32, bitcast=True)", "applies bitcast"),
    ],
)
def test_what_cannot_be_followed_is_named_even_if_it_is_caught_and_can_be_declared(structural, statement, words):
    source = storing("2 * x", statement)
    caught = source.replace("    double[", "    try: double[").replace("    return y", "    finally: return x * 2")
    report = structural(caught)
    assert (report.verdict, report.reason_code) == ("inconclusive", "not_capturable")
    assert f"the Triton kernel double {words}" in report.reason and report.reason.endswith("(submission.py:7)")
    if "bitcast" in words:
        report = structural(declared(source))
        assert_passed(report)
        assert words in report.structure.fusions[0].why_not_proved and not report.structure.fusions[0].proved


def declared(source):
    return source.replace("def kernel", "import kernelgate\n@kernelgate.fusion(reference=lambda x: 2 * x)\ndef kernel")


def test_a_declared_kernel_is_proved_and_its_clamp_is_still_found(structural):
    report = structural(declared(storing("x + x")))
    assert_passed(report)
    assert report.structure.fusions[0].proved and "tested" not in report.structure.claim
    assert the_finding(structural(declared(storing("2 * tl.minimum(x, 3e9)")))).kind == "wrong_value"
