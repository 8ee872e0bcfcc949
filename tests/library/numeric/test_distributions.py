"""The test for equal distributions."""

import math

import pytest
import torch

from kernelgate.numeric import distributions


def draws(seed, share=0.5, calls=200):
    return (torch.rand(calls, 64, generator=torch.Generator().manual_seed(seed)) < share).double()


def test_equal_distributions_raise_no_alarm_and_a_shifted_one_does():
    assert not any(distributions.difference(*(draws(3 * seed + at) for at in range(3)), 8) for seed in range(10))
    assert "mean" in distributions.difference(draws(0), draws(1, 0.6), draws(2), 8)


def test_the_chance_is_fishers():
    theirs, ours = torch.tensor([0.0] * 9 + [1.0]), torch.tensor([0.0] * 2 + [1.0] * 8)
    exact = sum(math.comb(10, low) * math.comb(10, 11 - low) for low in range(3)) / math.comb(20, 11)
    assert math.exp(distributions._least_log_chance(theirs.double(), ours.double())) == pytest.approx(exact)
