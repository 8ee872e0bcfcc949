"""A dry run in the fork server. Torch loads much on first use; paying for that once makes a job start in 50 ms."""

import contextlib
import importlib.util
import os

import torch

from kernelgate.aten import tape
from kernelgate.numeric import oracle
from kernelgate.report import Rule
from kernelgate.runtimes import device


def warm_up(*, interpret: bool, dry_run: bool) -> None:
    torch.set_num_threads(1)
    if interpret:
        os.environ["TRITON_INTERPRET"] = "1"  # read when triton is first imported
    if importlib.util.find_spec("triton") is not None:
        if interpret:
            from kernelgate.runtimes.triton import interpreter

            interpreter.install()
        else:
            importlib.import_module("triton")
    if dry_run:
        device.poison_empty_tensors(True)
        _judge_something()
        device.poison_empty_tensors(False)


def _judge_something() -> None:
    x = torch.randn(4, 4)

    def compute() -> dict[str, torch.Tensor]:
        return {"output": torch.nn.functional.layer_norm(x @ x, (4,)).softmax(-1)}

    oracle.expect(lambda _: tape.record(compute, {"x": x}, ["x"], []), compute(), Rule(), seed=0, thorough=False)
    with contextlib.suppress(Exception), torch.device("meta"):
        torch.randn(2, 2).mul(2).softmax(-1)
    if not torch.cuda.is_available():  # on a GPU machine, autograd starts threads that a fork would lose
        leaf = torch.ones(2, requires_grad=True)
        torch.autograd.grad(leaf * 2, leaf, torch.ones(2))
