"""Unedited `transformers` models. benchmarks/stock_models.py takes more of them through the same steps."""

import re
import subprocess
import sys

import pytest

import kernelgate
from kernelgate.formats.source import Source
from kernelgate.judge.scaffolding import write_draft
from kernelgate.judge.shared import shared_judge
from kernelgate.model.errors import UsageError
from kernelgate.model.settings import JudgeSettings
from tests.support.snippets import EXAMPLES, assert_passed, the_finding
from tests.support.stock_models import stock_reference

pytestmark = pytest.mark.slow
EXAMPLE = EXAMPLES / "stock_llama"


def draft(path):
    with shared_judge(JudgeSettings()) as judge:
        return write_draft(judge, Source.of_reference(path), seed=1)[1].code


@pytest.mark.parametrize(("name", "words"), [("gpt2", "def dropout_backward"), ("mixtral", "topk")])
def test_dropout_and_experts_are_scaffolded_and_pass_structurally(tmp_path, name, words):
    (reference := tmp_path / "reference.py").write_text(stock_reference(name))
    (step := tmp_path / "step.py").write_text(code := draft(reference))
    assert words in code and "for layer in self." in code and "id2label" not in code
    assert len(re.findall(r"def \w+_(?:mlp|experts)_forward", code)) == 1
    report = kernelgate.verify(reference, step, seed=1, try_uses=False)
    assert_passed(report)
    assert report.equivalence.bitwise == "holds"
    assert ("topk and sort pick" in report.structure.claim) == (name == "mixtral")


def test_an_obstacle_names_the_librarys_line_and_a_way_out(tmp_path):
    source = stock_reference("mixtral").replace(
        "num_local_experts=4", "num_local_experts=4, experts_implementation='eager'"
    )
    (reference := tmp_path / "reference.py").write_text(source)
    with pytest.raises(UsageError, match=r"a setting of the model.*\(transformers/models/mixtral/\w+\.py:\d+\)"):
        draft(reference)


@pytest.mark.xdist_group("stock_llama")
def test_the_example_passes_with_no_declaration_and_its_fault_is_placed_on_its_line():
    report = kernelgate.verify(EXAMPLE / "reference.py", EXAMPLE / "step", seed=1, try_uses=False)
    assert_passed(report)
    assert (report.structure.fusions, len(report.work.own)) == ([], 5)
    report = kernelgate.verify(EXAMPLE / "reference.py", EXAMPLE / "step", seed=1, entry="wrong_slope:kernel")
    lines = (EXAMPLE / "step" / "wrong_slope.py").read_text().splitlines()
    assert the_finding(report).kind == "wrong_value"
    place = report.structure.divergence.submission[0]
    assert (place.file, "the fault" in lines[place.line - 1]) == ("wrong_slope.py", True)
    assert report.structure.divergence.reference[0].file.startswith("transformers/")


def test_the_examples_scaffold_runs_any_depth_once_its_test_of_the_settings_is_lifted():
    script = """
import scaffold, torch, transformers
scaffold.fits = lambda *_: True
step = scaffold.kernel(heads=6, vocab=50)
step.model.config.num_hidden_layers = 5
step.model = transformers.LlamaForCausalLM(step.model.config)
tokens = torch.randint(50, (2, 11))
loss = step.model(input_ids=tokens, labels=tokens).loss
due = loss, list(torch.autograd.grad(loss, list(step.parameters())))
with torch.no_grad():
    torch.testing.assert_close(step.forward_backward(tokens), due, rtol=0, atol=0)
"""
    subprocess.run([sys.executable, "-B", "-c", script], cwd=EXAMPLE / "step", check=True)
