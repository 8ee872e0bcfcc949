"""`scaffold` returns only what the judge has passed bit for bit, so each call of it is that check too."""

import runpy
import subprocess

import pytest
import torch

from kernelgate.formats.source import Source
from kernelgate.judge.scaffolding import scaffold, write_draft
from kernelgate.judge.shared import shared_judge
from kernelgate.model.errors import UsageError
from kernelgate.model.settings import JudgeSettings
from tests.support.servers import KERNELGATE
from tests.support.snippets import CORPUS, EXAMPLES

ONE_VECTOR = """
def make_inputs(n):
    return (torch.randn(n, requires_grad=True),)

DOMAIN = {"n": range(1, 9)}
"""


@pytest.fixture
def load(tmp_path):
    def load(code):
        (path := tmp_path / "scaffold.py").write_text(code)
        return runpy.run_path(str(path))

    return load


def assert_step_equals_autograd(step, reference, *inputs):
    wanted = [tensor for tensor in inputs if getattr(tensor, "requires_grad", False)]
    loss = reference(*inputs)
    with torch.no_grad():
        given = step(*inputs)
    torch.testing.assert_close(given, (loss, torch.autograd.grad(loss, wanted)), rtol=0, atol=0)


@pytest.mark.slow
def test_a_step_keeps_names_lines_and_python_arithmetic_and_finds_a_rare_branch(write, load):
    source = """
    import math

    def reference(x, w, temperature):
        scores = x @ w / (math.sqrt(len(w)) * temperature)  # \x1b[2J
        if x.shape[0] == 77:
            scores = -scores
        return scores.tanh().mean()

    def make_inputs(rows, cols, temperature):
        return torch.randn(rows, cols, requires_grad=True), torch.randn(cols, 3, requires_grad=True), temperature

    DOMAIN = {"rows": range(1, 100), "cols": range(1, 9), "temperature": [0.7, 1.3]}
    """
    code = scaffold(path := write("reference.py", source))
    assert "scores = x @ w / (math.sqrt(cols) * temperature)\n" in code
    assert "# backward of: return scores.tanh().mean()\n" in code
    assert "d_scores = " in code and "detach" not in code and "\x1b" not in code
    assert code.count("def body_") == 2

    step, reference = load(code)["forward_backward"], runpy.run_path(str(path))["reference"]
    for rows, cols in [(77, 4), (1, 1), (1200, 31)]:
        x, w = torch.randn(rows, cols, requires_grad=True), torch.randn(cols, 3, requires_grad=True)
        assert_step_equals_autograd(step, reference, x, w, 0.31)
    for unfit in [(x.double(), w.double(), 1.0), (x, w[:, :2], 1.0), (x[None], w, 1.0), (x, w, None)]:
        with pytest.raises(NotImplementedError, match="not traced"):
            step(*unfit)


@pytest.mark.slow
def test_other_outputs_give_one_function_for_all_dtypes(load):
    code = scaffold(EXAMPLES / "rms_norm" / "reference.py")
    assert code.count("(torch.autograd.Function)") == 1
    assert "d_x = d_h.to(dtype)" in code
    with pytest.raises(NotImplementedError):
        load(code)["kernel"](torch.ones(2, 3).half(), torch.ones(3).half())


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("x = x * 2 if x.sum() > 0 else x", "may depend on the data"),
        pytest.param("x = x * x.max().item()", "may depend on the data", marks=pytest.mark.slow),
    ],
)
def test_what_no_graph_can_hold_is_refused_with_its_line_even_if_the_reference_catches_it(write, statement, words):
    source = (
        f"def reference(x):\n    try:\n        {statement}\n    except Exception:\n        pass\n    return x.sum()\n"
    )
    with pytest.raises(UsageError, match=rf"cannot be scaffolded: .*{words}.*\(reference.py:4\)"):
        scaffold(write("reference.py", source + ONE_VECTOR))


def test_a_bad_path_and_an_unusable_reference_are_usage_errors(write, tmp_path):
    with pytest.raises(UsageError, match="cannot read"):
        scaffold(tmp_path / "absent.py")
    with pytest.raises(UsageError, match=r"is unusable: .*ZeroDivisionError"):
        scaffold(write("reference.py", "def reference(x):\n    return 1 / 0\n" + ONE_VECTOR))


@pytest.mark.slow
def test_code_that_the_judge_does_not_pass_is_not_returned(write):
    source = """
    def reference(x):
        is_large = type(x) is torch.Tensor and x.numel() > 2**18  # false while it is traced, and in every probe
        return x.sum() * (3 if is_large else 2)

    BENCHMARKS = [{"n": 2**18 + 1}]
    """
    path = write("reference.py", source)
    path.write_text(path.read_text() + ONE_VECTOR)
    with pytest.raises(UsageError, match="does not pass the bitwise check"):
        scaffold(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "bodies"),
    [
        (EXAMPLES / "cross_entropy", 1),
        (CORPUS / "steps" / "mlp_mse", 1),
        (CORPUS / "steps" / "swiglu_block", 1),
        (CORPUS / "steps" / "tied_transformer", 1),
        (EXAMPLES / "llama", 4),  # two depths in two dtypes
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_real_steps_are_covered_whole_by_few_bodies(folder, bodies):
    """A draft has the reference's bits on the judge's cases. Screening these references would take minutes."""
    with shared_judge(JudgeSettings()) as judge:
        spec, draft = write_draft(judge, Source.from_path(folder / "reference.py").as_reference(), seed=1)
    assert "def forward_backward(" in draft.code
    assert draft.code.count("def fits") == bodies
    assert (draft.largest, len(draft.benchmarks)) == ({}, len(spec.benchmarks))


@pytest.mark.slow
def test_a_loop_is_unrolled_up_to_a_limit_that_the_command_states(write, load):
    source = """
    def reference(x, steps):
        for _ in range(steps):
            x = -x
        return x.sum()

    def make_inputs(steps):
        return torch.randn(3, requires_grad=True), steps

    DOMAIN = {"steps": range(1, 100)}
    BENCHMARKS = [{"steps": 50}]
    """
    path = write("reference.py", source)
    done = subprocess.run([KERNELGATE, "scaffold", path], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "only steps <= 32 is covered" in done.stderr
    step, reference = load(done.stdout)["forward_backward"], runpy.run_path(str(path))["reference"]
    x = torch.randn(3, requires_grad=True)
    for steps in [*range(1, 33), 50]:
        assert_step_equals_autograd(step, reference, x, steps)
    with pytest.raises(NotImplementedError, match="steps <= 32"):
        step(x, 33)


@pytest.mark.slow
def test_a_module_keeps_its_constructor_and_state_and_tests_its_settings(write, load):
    source = """
    class reference(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(width, 2 * width), torch.nn.BatchNorm1d(2 * width))
            self.register_buffer("ramp", torch.arange(2 * width) / width, persistent=False)

        def forward(self, x):
            return (self.layers(x) * self.ramp).sin().mean()

    def make_module_args(rows, width):
        return (width,)

    def make_inputs(rows, width):
        return (torch.randn(rows, width),)

    DOMAIN = {"rows": range(4, 9), "width": range(1, 9)}
    """
    path = write("reference.py", source)
    module = load(scaffold(path))["kernel"](width=11)
    assert list(module.state_dict()) == list(runpy.run_path(str(path))["reference"](11).state_dict())
    with torch.no_grad():
        _, gradients = module.forward_backward(torch.randn(5, 11))
    assert [gradient.shape for gradient in gradients] == [parameter.shape for parameter in module.parameters()]
    assert module.layers[1].num_batches_tracked == 1
    with pytest.raises(NotImplementedError):
        module.eval().forward_backward(torch.randn(5, 11))


@pytest.mark.slow
def test_a_module_is_written_class_by_class_whatever_its_depth(write):
    source = """
    class Block(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.up, self.down = torch.nn.Linear(width, 2 * width), torch.nn.Linear(2 * width, width)
            self.scale = width**-0.5

        def forward(self, hidden, mask):
            if not mask.all():
                hidden = hidden * mask[:, None]
            return hidden + self.down(self.up(hidden).tanh() * self.scale)

    class reference(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.blocks = torch.nn.ModuleList(Block(width) for _ in range(DEPTH))
            self.blocks[-1].up.weight = self.blocks[0].up.weight

        def forward(self, x, mask):
            for block in self.blocks:
                x = block(x, mask)
            return x.square().mean()

    make_module_args = lambda rows, width: (width,)
    make_inputs = lambda rows, width: (torch.randn(rows, width, requires_grad=True), torch.rand(rows) < 0.8)
    DOMAIN = {"rows": [2, 3], "width": [4, 5]}
    """
    shallow, deep = (scaffold(write("reference.py", source.replace("DEPTH", depth))) for depth in ("2", "5"))
    assert len(shallow.splitlines()) == len(deep.splitlines())
    assert "for layer in self.blocks:" in deep and "* self.scale" in deep and "mask.all()" in deep
    assert deep.count("def linear_forward") == deep.count("def linear_backward") == 1


@pytest.mark.slow
def test_nested_and_absent_inputs_and_several_outputs_with_a_body_for_other_layouts(write, load):
    source = """
    def reference(batch, *, bias=None):
        y = torch.nn.functional.linear(batch["x"], batch["w"], bias)
        return {"y": y, "about": (y.argmax(-1), y.square().sum(), None, len(y))}

    def make_inputs(n, width, biased):
        x, w = torch.randn(n, 2, width, dtype=torch.bfloat16), torch.randn(5, width, dtype=torch.bfloat16)
        bias = torch.randn(5, dtype=torch.bfloat16) if biased else None
        return {"batch": {"x": x, "w": w.requires_grad_()}, "bias": bias}

    DOMAIN = {"n": range(2, 5), "width": range(2, 9), "biased": [False, True]}
    """
    code = scaffold(write("reference.py", source))
    assert "def kernel(batch, *, bias=None):" in code and "not batch['x'].is_contiguous()" in code
    kernel = load(code)["kernel"]
    batch = {"x": torch.ones(7, 2, 3).bfloat16(), "w": torch.ones(5, 3).bfloat16().requires_grad_()}
    assert kernel(batch)["about"][2:] == (None, 7)
    with pytest.raises(NotImplementedError):  # it would get no gradient
        kernel(batch | {"x": batch["x"].requires_grad_()})


@pytest.mark.slow
def test_a_step_with_its_own_update_becomes_a_plain_kernel(write):
    source = """
    def reference(x, w, momentum, step):
        loss = (x @ w).square().mean()
        (gradient,) = torch.autograd.grad(loss, w)
        with torch.no_grad():
            momentum.lerp_(gradient, 0.1)
            w.sub_(momentum, alpha=0.01 / (1 - 0.9**step))
        return loss.detach()

    def make_inputs(n, step):
        return torch.randn(4, n), torch.randn(n, 2, requires_grad=True), torch.randn(n, 2), step

    DOMAIN = {"n": range(1, 9), "step": range(1, 1000)}
    """
    code = scaffold(write("reference.py", source))
    assert "w.sub_(momentum, alpha=0.01 / (1 - 0.9 ** step))" in code
    assert "def kernel(" in code and "torch.autograd" not in code.replace("= torch.autograd.grad(loss, w)", "")
