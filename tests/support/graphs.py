"""Capturing and comparing small functions in the test's own process, which takes milliseconds."""

import random
import sys
from pathlib import Path

import torch

from kernelgate.aten import nesting
from kernelgate.backends import watch
from kernelgate.structural.capture import nodes
from kernelgate.structural.capture.guards import recording
from kernelgate.structural.capture.paths import Paths
from kernelgate.structural.capture.recorder import Recorder
from kernelgate.structural.identity import compare_graphs


def capture(function, *inputs, recorder=None):
    recorder = recorder or Recorder()
    recorder.begin()
    root = Path(function.__code__.co_filename).parent
    with watch.watching(watch.Watch(root, sys.maxsize)):
        traced = [recorder.adopt(str(number), x.detach().clone()) for number, x in enumerate(inputs)]
        with recording(recorder, Paths(root)):
            result = function(*traced)
        outputs = {label: recorder.read(leaf) for label, leaf in nesting.leaves(result, "output")}
    return nodes.export(outputs, recorder.choices, has_float64=any(x.dtype == torch.float64 for x in inputs))


def identity(reference, submission, *inputs, seed=0):
    return compare_graphs(capture(reference, *inputs), capture(submission, *inputs), random.Random(seed))


def with_gradients(function):
    """The upstream gradient is the sine of the result."""

    def both(*inputs):
        leaves = [x.detach().requires_grad_() if x.is_floating_point() else x for x in inputs]
        result = function(*leaves)
        wanted = [x for x in leaves if x.requires_grad]
        gradients = torch.autograd.grad(result, wanted, result.detach().sin(), allow_unused=True)
        return [result, *(gradient for gradient in gradients if gradient is not None)]

    return both
