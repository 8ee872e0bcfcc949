"""A dry run in the fork server. Torch loads much on first use; paying for that once makes a job start in 50 ms."""

import contextlib

import torch

from kernelgate import backends
from kernelgate.aten import tape
from kernelgate.aten.meter import Meter
from kernelgate.devices.base import poison_empty_tensors
from kernelgate.model.report import Rule
from kernelgate.numeric.oracle import Oracle
from kernelgate.numeric.simulation import Simulation
from kernelgate.protocol.expectations import QUICK_RUNS
from kernelgate.protocol.keys import SOLE_OUTPUT, Key


def warm_up(*, interpret: bool, dry_run: bool, on_cpu: bool) -> None:
    torch.set_num_threads(1)
    for backend in backends.every():
        backend.warm_up(on_cpu=on_cpu, interpret=interpret)
    if dry_run:
        poison_empty_tensors(True)
        _judge_something(on_cpu)
        poison_empty_tensors(False)


def _judge_something(on_cpu: bool) -> None:
    x = torch.randn(4, 4)

    def compute() -> dict[Key, torch.Tensor]:
        return {SOLE_OUTPUT: torch.nn.functional.layer_norm(x @ x, (4,)).softmax(-1)}

    simulation = Simulation(lambda _: tape.record(compute, {"x": x}, ["x"], []), Rule(), seed=0)
    Oracle(simulation, compute(), Rule()).expect(QUICK_RUNS)
    with contextlib.suppress(Exception), torch.device("meta"), Meter():
        torch.randn(2, 2).mul(2).softmax(-1)
    if on_cpu:  # on a GPU machine, autograd starts threads that a fork would lose
        leaf = torch.ones(2, requires_grad=True)
        torch.autograd.grad(leaf * 2, leaf, torch.ones(2))
