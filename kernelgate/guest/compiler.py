"""The host that compiles a submission's Triton kernels for a GPU that is not there.

It calls the submission as usual, with every launch turned into a compilation. So kernels need no describing, and
those made inside functions are found too.
"""

from pathlib import Path

from pydantic import validate_call

from kernelgate.formats.loading import user_code
from kernelgate.formats.spec import Calling
from kernelgate.formats.submission import load_submission
from kernelgate.guest.invocation import Invocation
from kernelgate.protocol.calls import Call
from kernelgate.protocol.replies import Compilation
from kernelgate.sandbox.channel import Channel


class CompilerHost:
    def __init__(self, root: Path, device_name: str, channel: Channel) -> None:
        self._root = root

    @validate_call
    def load(self, entry: str | None, calling: Calling, target: str) -> Compilation:
        from kernelgate.runtimes.triton.compiler import Compiler

        self._compiler = Compiler(self._root, target)
        with self._compiler.compiling() as kernels:
            self._target = load_submission(self._root, entry, calling)
        return Compilation(kernels=kernels)

    @validate_call
    def compile(self, call: Call) -> Compilation:
        with self._compiler.compiling() as kernels, user_code(self._root, f"`{self._target.name}`"):
            invocation = Invocation(self._target, call, "cpu", guarded=True)
            invocation.backward(invocation.forward())
        return Compilation(kernels=kernels)
