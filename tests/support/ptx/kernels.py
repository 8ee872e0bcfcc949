"""Small PTX kernels, and running them on the emulator."""

import functools
import re
import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernelgate.backends import builds, emulation, watch
from kernelgate.devices.ptx import machine
from kernelgate.devices.ptx.launch import Launch, Region
from kernelgate.devices.ptx.program import Image, aligned_zeros
from kernelgate.model.kernels import CompiledKernel
from kernelgate.protocol.builds import BuildLibrary

WORDS = 16  # of 64 bits, for each thread, in the input and in the output
FACTS = CompiledKernel(name="k", variant="k", target="sm_90", registers=32, spilled_bytes=0, shared_bytes=0)


@functools.cache
def built_machine():
    files = {path.name: path.read_text() for path in machine.SOURCES.iterdir()}
    with tempfile.TemporaryDirectory() as folder:
        request = BuildLibrary(files=files, flags=list(machine.FLAGS), with_torch=False)
        return machine.Machine(builds.build_library(request, Path(folder)))


def module(body, before=""):
    """`in` and `out` point to a thread's own words, `all_in` and `all_out` to the first thread's, and `s` is shared.

    Each line of the body is traced to its own number.
    """
    lines = "\n".join(f".loc 1 {number} 0\n{line}" for number, line in enumerate(body.strip().splitlines(), 1))
    return f""".version 8.5
.target sm_90
.address_size 64
.file 1 "test.cu"
{before}
.visible .entry k(.param .u64 given, .param .u64 taken) {{
.reg .b64 in, out, all_in, all_out, x<8>; .reg .b32 t, own, sm, r<24>; .reg .b16 h<4>; .reg .pred p<4>;
.shared .align 128 .b8 s[4096];
ld.param.u64 all_in, [given]; ld.param.u64 all_out, [taken];
mov.u32 t, %tid.x; mov.u32 r0, %ctaid.x; mov.u32 r1, %ntid.x; mad.lo.u32 r0, r0, r1, t;
mad.wide.u32 in, r0, {8 * WORDS}, all_in; mad.wide.u32 out, r0, {8 * WORDS}, all_out;
mov.u32 sm, s; mad.lo.u32 own, t, 4, sm;
{lines}
ret;
}}"""


def emulate(text, given, blocks=1, *, turn=0, is_cuda=True, budget=10**6, may_sample=False):
    """`given` has a row of words for each thread. Returns the output's rows, and what was seen of the launch."""
    given = np.asarray(given, np.uint64)
    tensors = [aligned_zeros(8 * WORDS * len(given)).view(np.uint64).reshape(-1, WORDS) for _ in range(2)]
    tensors[0][:, : given.shape[1]] = given
    image = Image(built_machine(), text, lambda path: True, is_cuda=is_cuda)
    program = image.program("k")
    regions = [Region(name, each.ctypes.data, each.nbytes) for name, each in zip(("in", "out"), tensors, strict=True)]
    regions += [Region(name, *extent) for name, extent in program.variables.items()]
    arguments = [struct.pack("Q", each.ctypes.data) for each in tensors]
    launch = Launch(program, "k", (blocks, 1, 1), (len(given) // blocks, 1, 1), 0, arguments, regions)
    with watch.watching(seen := watch.Watch(Path("/nowhere"), budget, turn, may_sample=may_sample)):
        emulation.run(launch, FACTS, lambda path, line: (path, line))
    return tensors[1], seen


@dataclass
class Example:
    """A kernel, its input, and a check of its output that follows the PTX specification."""

    name: str
    text: str
    given: np.ndarray
    check: object

    @property
    def opcodes(self):
        return set(re.findall(r"(?:^|[;{:]|@!?\w+)\s*([a-z]\w*)", self.text, re.MULTILINE))


def expecting(name, body, given, expected, before=""):
    """`expected` has the first words of each thread's output."""

    def check(output):
        wanted = np.array([[int(word) % 2**64 for word in row] for row in expected], np.uint64)
        np.testing.assert_array_equal(output[:, : wanted.shape[1]], wanted)

    return Example(name, module(body, before), np.array(given, np.uint64), check)
