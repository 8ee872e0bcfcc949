"""The guest that compiles a submission's Triton kernels for a GPU that is not there.

It calls the submission as usual, with every launch turned into a compilation. So kernels need no describing, and
those made inside functions are found too.
"""

from pathlib import Path

from kernelgate.formats.loading import user_code
from kernelgate.formats.submission import load_submission
from kernelgate.guest.invocation import Invocation
from kernelgate.protocol import requests
from kernelgate.protocol.replies import Compilation
from kernelgate.sandbox.channel import Channel


class CompilerGuest:
    def __init__(self, root: Path, channel: Channel) -> None:
        self._root = root

    def load(self, request: requests.LoadForCompiling) -> Compilation:
        from kernelgate.backends.triton.compiler import Compiler

        self._compiler = Compiler(self._root)
        with self._compiler.compiling() as kernels:
            self._target = load_submission(self._root, request.loading)
        return Compilation(kernels=kernels)

    def compile(self, request: requests.Compile) -> Compilation:
        with self._compiler.compiling() as kernels, user_code(self._root, f"`{self._target.name}`"):
            invocation = Invocation(self._target, request.call, guarded=True)
            invocation.backward(invocation.forward())
        return Compilation(kernels=kernels, sampled=sorted(self._compiler.sampled))
