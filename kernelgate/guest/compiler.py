"""The guest that compiles a submission's Triton kernels for a GPU that is not there, and runs them on the emulator.

It calls the submission as usual. So kernels need no describing, and those made inside functions are found too.
"""

import functools
from pathlib import Path

from kernelgate.formats.loading import user_code
from kernelgate.guest.invocation import Invocation
from kernelgate.guest.runner import RunnerGuest
from kernelgate.protocol import requests
from kernelgate.protocol.replies import Compilation
from kernelgate.sandbox.channel import Channel


class CompilerGuest(RunnerGuest):
    def __init__(self, root: Path, channel: Channel) -> None:
        from kernelgate.backends.triton.compiler import Compiler

        super().__init__(root, channel)
        self._compiler = Compiler(root, functools.partial(self._tell_progress, "compiling"))

    def compile(self, request: requests.Compile) -> Compilation:
        with self._compiler.compiling() as kernels, user_code(self._root, f"`{self._target.name}`"):
            invocation = Invocation(self._target, request.call, guarded=True)
            invocation.backward(invocation.forward())
        return Compilation(kernels=kernels, sampled=sorted(self._compiler.sampled))
