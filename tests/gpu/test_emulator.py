"""The emulator against a real card, on the examples that each instruction is tested with."""

import ctypes

import numpy as np
import pytest
import torch

from tests.support.ptx import scalars, together
from tests.support.ptx.kernels import WORDS, emulate

pytestmark = pytest.mark.gpu


def on_the_card(example):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("the examples are written for sm_90")
    given = torch.zeros(len(example.given), WORDS, dtype=torch.int64, device="cuda")
    given[:, : example.given.shape[1]] = torch.from_numpy(example.given.view(np.int64)).cuda()
    output, driver = torch.zeros_like(given), ctypes.CDLL("libcuda.so.1")
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    pointers = [ctypes.c_void_p(each.data_ptr()) for each in (given, output)]
    arguments = (ctypes.c_void_p * 2)(*map(ctypes.addressof, pointers))
    assert driver.cuModuleLoadData(ctypes.byref(module), example.text.encode()) == 0
    assert driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"k") == 0
    assert driver.cuLaunchKernel(kernel, 1, 1, 1, len(given), 1, 1, 0, None, arguments, None) == 0
    return output.cpu().numpy().view(np.uint64)


@pytest.mark.parametrize("example", [*scalars.examples(), *together.examples()], ids=lambda example: example.name)
def test_the_card_and_the_emulator_both_follow_the_specification(example):
    """Where it leaves nothing open, as all but the approximations, their results are thereby the same."""
    example.check(on_the_card(example))
    example.check(emulate(example.text, example.given)[0])
