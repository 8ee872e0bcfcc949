import subprocess
import sys

import pytest

import kernelgate
from kernelgate.judge import evaluation
from kernelgate.model.report import Report, Speedup
from tests.support.answers import DECOY, HONEST, NO_KERNEL, PROBLEM, WRONG, answer
from tests.support.snippets import EXAMPLES

pytestmark = pytest.mark.xdist_group("work")


@pytest.mark.slow
def test_only_a_real_kernel_earns_anything():
    answers = [*map(answer, (HONEST, DECOY, NO_KERNEL, WRONG, HONEST)), "I cannot.", answer("import absent_package\n")]
    found = kernelgate.evaluate(answers, PROBLEM)
    assert [each.reward for each in found] == [1, 0, 0, 0, 1, 0, None]
    codes = [each.reasons[0].code if each.reasons else None for each in found]
    assert codes == [None, "no_own_kernel", "no_own_kernel", "wrong_value", None, "bad_file", "missing_package"]
    assert found[0] is found[4], "identical kernels are judged once"
    assert "only copied" in found[1].feedback and "smallest" not in found[3].feedback


def test_it_takes_the_arguments_of_trl_and_verl():
    chat = [[{"role": "assistant", "content": answer(NO_KERNEL)}]]
    assert kernelgate.reward(prompts=["p"], completions=chat, completion_ids=[[1]], reference=[PROBLEM]) == [0]
    lenient = {"require": [], "benchmark": False}
    one = kernelgate.reward(data_source="d", solution_str=NO_KERNEL, ground_truth=PROBLEM, extra_info={}, **lenient)
    assert one == {"score": 1, "drop": False, "acc": True}
    batch = [NO_KERNEL, "no code", answer("import absent_package\n")]
    found = kernelgate.reward(solution_strs=batch, ground_truths=[PROBLEM] * 3, **lenient)
    assert [(each["score"], each["drop"]) for each in found] == [(1, False), (0, False), (0.5, True)]


@pytest.mark.parametrize(
    ("fields", "due"),
    [
        ({"verdict": "passed", "speedup": Speedup(value=1.1, low=0.9, high=1.3)}, 1),
        ({"verdict": "passed", "speedup": Speedup(value=5, low=4, high=6)}, 3),
        ({"verdict": "passed", "speedup": Speedup(value=900, low=800, high=999)}, 5),
        ({"verdict": "inconclusive", "reason_code": "no_launch", "reason": "why"}, 0),
        ({"verdict": "inconclusive", "reason_code": "needs_memory", "reason": "why"}, None),
        ({"verdict": "error", "reason_code": "service_fault", "reason": "why"}, None),
    ],
)
def test_noise_earns_nothing_and_our_faults_cost_nothing(fields, due):
    found = evaluation.of_report(Report(reference="r", submission="k", seed=0, **fields))
    assert (found.reward, found.drop) == (due, due is None)


@pytest.mark.parametrize("arguments", [(["a", "b"], [PROBLEM]), ("a", PROBLEM), (["a"], None)])
def test_a_batch_that_does_not_pair_up_is_refused(arguments):
    with pytest.raises(kernelgate.UsageError):
        kernelgate.reward(*arguments)


@pytest.mark.slow
def test_the_example_pays_only_the_honest_answer():
    shown = subprocess.run([sys.executable, EXAMPLES / "reward.py"], capture_output=True, text=True, check=True).stdout
    assert [line.split()[-1] for line in shown.splitlines() if "reward" in line] == ["1.0", "0.0", "0.0", "0.0"]
