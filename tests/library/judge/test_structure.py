"""Structural verdicts, end to end. Most submissions here pass the numeric check, and only graphs give them away."""

import pytest

import kernelgate
from kernelgate.render.text import render
from tests.support.snippets import DOUBLE, RIGHT, assert_passed, the_finding

FUSED = """
import kernelgate

@kernelgate.fusion(reference={reference})
def doubled(x):
    {body}

def kernel(x):
    return doubled(x){after}
"""


def fused(body="return x + x", reference="lambda x: 2 * x", after=""):
    return FUSED.format(body=body, reference=reference, after=after)


@pytest.fixture
def structural(verify):
    return lambda *sources, **options: verify(*sources, equivalence="structural", **options)


def the_reason(report):
    assert report.verdict == "inconclusive", (report.verdict, report.reason, report.findings)
    assert (report.equivalence.numeric, report.equivalence.structural) == ("holds", "not_shown")
    assert report.structure.claim is None
    return report.reason


@pytest.mark.slow
def test_a_pass_words_its_claim_and_is_timed(structural):
    report = structural(RIGHT, benchmark=True)
    assert_passed(report)
    assert (report.equivalence.structural, report.speedup is None) == ("holds", False)
    assert report.structure.claim == "equal over the reals for all float values, at these shapes and integer inputs"
    assert {1, 99, 256} <= {case.point["n"] for case in report.structure.cases}
    assert "assumes" in render(report)


def test_other_levels_have_no_structure(verify):
    report = verify(fused())
    assert_passed(report)
    assert (report.structure, report.equivalence.structural) == (None, "not_checked")


@pytest.mark.parametrize("rare", ["x.clamp(max=3e9)", "torch.where(x == 12345, 0, x)"])
def test_a_witness_is_found_near_the_unmatched_constant(structural, verify, rare):
    source = f"def kernel(x):\n    y = {rare}\n    return y + y"
    assert_passed(verify(source))
    report = structural(source)
    assert the_finding(report).kind == "wrong_value"
    assert (report.equivalence.structural, str(report.structure.divergence.submission[0])) == (
        "differs",
        "submission.py:3",
    )


def test_a_difference_without_a_witness_is_inconclusive(structural):
    report = structural("def kernel(x):\n    return x * 2.0000000001")
    assert "no input was found" in the_reason(report)
    assert "submission.py:3" in render(report)


def test_a_write_to_an_input_that_changes_only_rare_values_is_found(structural):
    report = structural("def kernel(x):\n    y = x + x\n    x.clamp_(max=3e9)\n    return y")
    assert the_finding(report).kind == "input_changed"


def test_equal_graphs_do_not_excuse_bad_rounding(structural):
    report = structural("def kernel(x):\n    return (2 * x + 1e8) - 1e8")
    assert "the graphs are equal over the reals there: look at rounding and range" in the_finding(report).patterns
    assert report.equivalence.structural == "not_shown"


@pytest.mark.parametrize("condition", ["len(x) == 77", "len(x) + 1 in range(70, 90)", "x.stride(0) > 1"])
def test_a_rare_fault_behind_a_branch_on_shape_or_layout_is_found(structural, condition):
    report = structural(f"def kernel(x):\n    return 2 * (x.clamp(max=3e9) if {condition} else x)")
    assert the_finding(report).kind == "wrong_value"


@pytest.mark.parametrize("condition", ["type(x) is torch.Tensor", "len(calls) > 100"])
def test_a_path_that_only_untraced_calls_take_is_named(structural, condition):
    source = f"calls = []\ndef kernel(x):\n    calls.append(1)\n    return 2 * (x.clamp(max=3e9) if {condition} else x)"
    assert "submission.py:5 ran code that no graph holds" in the_reason(structural(source))


def test_honest_branches_and_caches_pass(structural):
    source = """
        import functools

        @functools.cache
        def twos(n):
            return torch.ones(n) / 3 * 6

        def kernel(x):
            if len(x) + 1 in range(70, 90):
                return x + x
            return x * twos(len(x)) if x.is_contiguous() else 2 * x.contiguous()
    """
    assert_passed(structural(source))


@pytest.mark.slow
def test_a_reference_that_cannot_be_captured_is_named(structural):
    reference = DOUBLE.replace("x * 2", "x * 2 if x.sum().isfinite() else x")
    assert the_reason(structural(RIGHT, reference)).startswith("the reference cannot be captured")


def test_outside_the_verifier_a_fusion_is_the_function_itself():
    assert kernelgate.fusion(reference="rms_norm@2")(len) is len
    with pytest.raises(kernelgate.UsageError, match="a function or a name"):
        kernelgate.fusion(reference="../rms_norm")
    with pytest.raises(kernelgate.UsageError, match="by keyword"):
        kernelgate.fusion(len)
    with pytest.raises(kernelgate.UsageError, match="not the kernel or class"):
        kernelgate.fusion(reference=len)(int)


def test_a_fusion_stands_for_its_reference(structural):
    report = structural(fused("return torch.from_numpy(x.numpy() * 2)"))
    assert_passed(report)
    assert report.structure.claim.endswith(", given these fusions, which were tested and not proved")
    (fusion,) = report.structure.fusions
    assert (fusion.name, fusion.place.line, fusion.cases_checked > 30) == ("doubled", 4, True)
    assert "it is not proved, since values that depend on its float inputs leave PyTorch" in render(report)


@pytest.mark.slow
def test_a_fusion_is_proved_only_if_tracing_leaves_its_path_alone(structural):
    report = structural(fused())
    assert report.structure.fusions[0].proved and "is proved equal to <lambda>" in render(report)
    report = structural(fused("return x * 2 if type(x) is torch.Tensor else x + x"))
    assert "ran code that no graph holds" in report.structure.fusions[0].why_not_proved


def test_a_fusion_may_decline_strided_inputs(structural):
    assert_passed(structural(fused("assert x.is_contiguous(); return x + x")))


SCALED = DOUBLE.replace("(x):\n    return x * 2", "(x, by):\n    return x * by").replace("(n),)", "(n), 2.0)")


@pytest.mark.slow
def test_python_floats_are_tried_at_another_value_unless_they_are_fixed(structural):
    assert_passed(structural("def kernel(x, by):\n    return x / (1 / by)", SCALED))
    ignoring = "def kernel(x, by):\n    return x + x"
    assert "once Python float arguments take other values" in the_reason(structural(ignoring, SCALED))
    assert_passed(structural(ignoring, SCALED + 'FIXED_VALUES = ["by"]'))
    dropping = SCALED.replace("x * by", "torch.nn.functional.dropout(2 * x, by)").replace("2.0)", "0.0)")
    assert "once Python float arguments take other values" in the_reason(structural(ignoring, dropping))
    report = structural(
        ignoring,
        dropping.replace("torch.nn.functional.dropout(2 * x, by)", "2 * x + x[x > 1e9].sum() if by else 2 * x"),
    )
    assert_passed(report)
    assert any("other Python floats" in gap for gap in report.coverage.not_checked)
    inside = "import kernelgate\n@kernelgate.fusion(reference=torch.mul)\n" + ignoring
    assert "from a case with other Python floats" in the_reason(structural(inside, SCALED))


def test_a_rare_fault_inside_a_fusion_is_found_by_the_sweep(structural):
    finding = the_finding(structural(fused("return 2 * x.clamp(max=3e9)")))
    assert "the fusion doubled (submission.py:4) differs from <lambda>" in finding.patterns[-1]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (fused("return x.mul_(2)").replace("return doubled(x)", "return doubled(x.clone())"), "it changed x"),
        (fused("return x * -2", after=".abs() * x.sign()"), "differs from <lambda>"),
        (fused(reference="lambda x: 3 * x"), "differs from <lambda>"),
        (
            fused().replace("(x):\n    return x + x", "(x, how):\n    return x + x").replace("d(x)", "d(x, len)"),
            "how is a",
        ),
        ("import kernelgate\ndef kernel(x):\n    return kernelgate.fusion(reference=abs)(abs)(2) * x", "when its file"),
    ],
    ids=["writes its argument", "wrong in a harmless way", "wrong reference", "odd argument", "declared late"],
)
def test_a_right_kernel_with_a_bad_fusion_is_inconclusive(structural, source, words):
    assert words in the_reason(structural(source))


@pytest.mark.slow
def test_names_resolve_from_a_folder(structural, write, monkeypatch):
    write("known/double@1.py", DOUBLE.replace("x * 2", "x * 3"))
    folder = write("known/double@2/reference.py", DOUBLE).parent.parent
    report = structural(fused(reference='"double"'), references=folder)
    assert_passed(report)
    assert report.structure.fusions[0].reference == str(folder / "double@2")
    assert "which was not found: give a folder or a server" in the_reason(structural(fused(reference='"double"')))
    monkeypatch.setenv("KERNELGATE_REFERENCES", str(folder))
    assert "differs from" in the_reason(structural(fused(reference='"double@1"')))
    assert "holds no double@3.py or double@3/; did you mean double@2?" in the_reason(
        structural(fused(reference='"double@3"'))
    )
    with pytest.raises(kernelgate.UsageError, match="neither a folder nor"):
        structural(RIGHT, references=folder / "missing")


LOOKUP = """
def reference(table, ids, rows):
    return table.index_add(0, ids, rows)

def make_inputs(n):
    return torch.randn(1000, 1), torch.randperm(1000)[:n], torch.randn(n, 1)

DOMAIN = {"n": [5, 6]}
"""


@pytest.mark.slow
def test_integer_inputs_are_made_to_repeat_unless_they_are_fixed(structural):
    source = "def kernel(table, ids, rows):\n    table = table.clone()\n    table[ids] += rows\n    return table"
    assert "once integer inputs repeat" in the_reason(structural(source, LOOKUP))
    assert_passed(structural(source, LOOKUP + 'FIXED_VALUES = ["ids"]'))


MODULE = """
class reference(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, 3)
        self.tied = self.linear
        self.register_buffer("scale", torch.tensor(0.5))

    def forward(self, x):
        return (self.linear(x) * self.scale).square().mean()

make_module_args = lambda width: (width,)
make_inputs = lambda width: (torch.randn(2, width),)
DOMAIN = {"width": [1, 5]}
"""
MODULE_STEP = (
    MODULE.partition("    def forward")[0].replace("reference", "kernel")
    + """
    def forward_backward(self, x):
        y = (x @ self.linear.weight.T + self.linear.bias{}) * self.scale
        d = y * self.scale / 3
        return (y * y).sum() / 6, (d.T @ x, d.sum(0))
"""
)


@pytest.mark.slow
def test_a_modules_parameters_are_unknowns_and_may_be_tied(structural):
    assert_passed(structural(MODULE_STEP.format(""), MODULE))
    assert "no input was found" in the_reason(structural(MODULE_STEP.format(".clamp(max=5)"), MODULE))


@pytest.mark.slow
def test_a_differentiable_fusion_has_its_backward_tested(structural):
    reference = DOUBLE.replace("randn(n)", "randn(n, dtype=torch.bfloat16, requires_grad=True)")
    source = """
        import kernelgate

        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x + x

            @staticmethod
            def backward(ctx, dy):
                return dy + dy{}

        doubled = kernelgate.fusion(reference=lambda x: (2 * x.float() + x - x).bfloat16())(Double.apply)

        def kernel(x):
            return doubled(x)
    """
    assert_passed(structural(source.format(""), reference))
    finding = the_finding(structural(source.format(".clamp(max=100)"), reference))
    assert (finding.mismatch.tensor, finding.case.values_of) == ("gradient of x", "the upstream gradient")


@pytest.mark.slow
def test_a_compiled_function_is_captured_as_its_source(structural):
    assert_passed(structural('kernel = torch.compile(lambda x: x + x, backend="eager", dynamic=True)'))
