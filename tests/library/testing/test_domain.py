"""From example inputs to a domain."""

import pytest
import torch
from torch.nn import functional

from kernelgate.testing import assert_equivalent, domain


def shapes(chosen, **sizes):
    names = {"torch": torch, "KEPT": chosen.kept}
    exec(chosen.source, names)
    return [tuple(each.shape) if isinstance(each, torch.Tensor) else each for each in names["make_inputs"](**sizes)]


def test_sizes_that_are_equal_by_chance_vary_apart():
    chosen = domain.choose(lambda a, b: a @ b, (torch.randn(8, 8), torch.randn(8, 8)))
    assert chosen.domain == dict.fromkeys(("a_0", "a_1", "b_1"), range(1, 65))
    assert shapes(chosen, a_0=2, a_1=3, b_1=5) == [(2, 3), (3, 5)]


def test_a_half_follows_its_whole_and_a_one_stays():
    def rotate(x, cos):
        return x.view(*x.shape[:-1], -1, 2)[..., 0] * cos

    chosen = domain.choose(rotate, (torch.randn(3, 10), torch.randn(1, 5)))
    assert chosen.domain["x_1"] == range(2, 65, 2) and shapes(chosen, x_0=7, x_1=4) == [(7, 4), (1, 2)]


def test_an_int_follows_the_size_that_it_repeats():
    chosen = domain.choose(lambda x, shape: functional.layer_norm(x, shape), (torch.randn(3, 10), (10,)))
    assert shapes(chosen, x_0=2, x_1=7) == [(2, 7), (7,)]


def test_indices_stay_under_the_size_that_bounds_them():
    chosen = domain.choose(
        lambda x, labels: functional.cross_entropy(x, labels), (torch.randn(5, 20), torch.tensor([3, 1, -100, 1, 0]))
    )
    assert "torch.randint(x_1, [x_0])" in chosen.source and "-100" in chosen.source


def test_a_window_never_outgrows_its_image_and_offsets_are_kept():
    chosen = domain.choose(lambda x, w: functional.conv1d(x, w), (torch.randn(2, 4, 9), torch.randn(6, 4, 3)))
    assert "w_2" not in chosen.domain and chosen.domain["x_2"].start == 3
    chosen = domain.choose(
        lambda x, at: torch.segment_reduce(x, "sum", offsets=at), (torch.randn(9), torch.tensor([0, 4, 9]))
    )
    assert chosen.kept[0].tolist() == [0, 4, 9] and "at_0" not in chosen.domain


@pytest.mark.slow
def test_examples_alone_find_a_fault_at_other_sizes(capsys):
    examples = torch.randn(4, 16, requires_grad=True), torch.randn(16)
    assert_equivalent(lambda x, w: x * w, lambda x, w: w * x, examples, seed=1)
    assert "DOMAIN = {'x_0': range(1, 65), 'x_1': range(1, 65)}" in capsys.readouterr().out

    def truncating(x, w):
        return x * w * (torch.arange(len(w), device=w.device) < 32)

    with pytest.raises(AssertionError, match="x_1=33"):
        assert_equivalent(lambda x, w: x * w, truncating, examples, seed=1)
    assert_equivalent(lambda x, w: x * w, truncating, examples, seed=1, DOMAIN={"x_1": [16, 32]})


@pytest.mark.slow
def test_built_modules_share_their_weights_and_have_their_gradients_checked():
    class FrozenBias(torch.nn.Linear):
        def forward(self, x):
            return x @ self.weight.T + self.bias.detach() + 0 * self.bias

    assert_equivalent(torch.nn.Linear(6, 3), torch.nn.Linear(6, 3), torch.randn(4, 6), seed=1)
    with pytest.raises(AssertionError, match=r"gradient of .*bias"):
        assert_equivalent(torch.nn.Linear(6, 3), FrozenBias(6, 3), torch.randn(4, 6), seed=1)
