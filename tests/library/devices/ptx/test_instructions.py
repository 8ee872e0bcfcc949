"""Each instruction against the PTX specification. tests/gpu/test_emulator.py runs the same examples on a card."""

import subprocess

import pytest
import triton

from kernelgate.devices.ptx.instructions import TABLE
from kernelgate.protocol.faults import FaultError
from tests.support.ptx import scalars, together
from tests.support.ptx.kernels import emulate, module

pytestmark = pytest.mark.xdist_group("emulator")
EXAMPLES = [*scalars.examples(), *together.examples()]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_instruction_does_what_the_specification_says(example):
    example.check(emulate(example.text, example.given)[0])


def test_every_instruction_has_an_example():
    used = set().union(*(example.opcodes for example in EXAMPLES))
    assert {opcode for opcode, _ in TABLE} - used == {"pragma"}  # a directive, which the example of hints has


@pytest.mark.slow
def test_nvidias_assembler_accepts_every_example(tmp_path):
    refused = {}
    for example in EXAMPLES:
        (tmp_path / "k.ptx").write_text(example.text)
        command = [triton.knobs.nvidia.ptxas.path, "-arch=sm_90", "-O0", "k.ptx"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        refused |= {example.name: done.stderr} if done.returncode else {}
    assert not refused


@pytest.mark.parametrize("code", [code for code in scalars.APPROXIMATIONS if code.endswith("f32")])
def test_an_approximation_uses_most_of_the_error_that_it_is_allowed(code):
    stricter = scalars.approximation(code, share=0.6)
    with pytest.raises(AssertionError):
        stricter.check(emulate(stricter.text, stricter.given)[0])


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("wgmma.fence.sync.aligned;", "wgmma.fence"),
        ("prmt.b32.f4e r3, t, t, t;", "prmt.b32.f4e"),
        ("mov.u32 r3, %clock;", "%clock"),
        ("mbarrier.init.shared.b64 [s], 1;", "mbarrier.init"),
        ("{ .param .b64 n; .param .b64 y; call.uni (y), malloc, (n); }", "malloc"),
    ],
)
def test_what_is_not_modelled_is_named_if_a_thread_reaches_it(code, named):
    text = module(f"setp.lt.u32 p0, t, 32; @p0 bra END;\n{code}\nEND:")
    emulate(text, [[0]] * 32)
    with pytest.raises(FaultError, match=named) as caught:
        emulate(text, [[0]] * 33)
    assert (caught.value.fault.kind, caught.value.fault.line) == ("not_emulated", 2)
