"""What else must hold during a capture, for the graph to be what the code does."""

import contextlib
import sys
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelgate import backends
from kernelgate.backends import watch
from kernelgate.model.codes import Reason
from kernelgate.structural.capture.launches import LaunchTracer
from kernelgate.structural.capture.paths import Paths
from kernelgate.structural.capture.recorder import Recorder


@contextlib.contextmanager
def recording(recorder: Recorder, paths: Paths) -> Iterator[None]:
    now, caught = watch.current, []

    def on_error(error: BaseException) -> None:
        """An extension raises this for a traced tensor, and its caller may then fall back to other code."""
        if isinstance(error, RuntimeError):
            first_line = str(error).partition("\n")[0][:200]
            message = f"it catches an error while it is traced: {first_line}"
            caught.append(now.fault_here(Reason.NOT_CAPTURABLE, message))

    if "torch._dynamo" in sys.modules:
        torch.compiler.set_stance("force_eager")
    with sdpa_kernel(SDPBackend.MATH), backends.traced(LaunchTracer(recorder)), paths.following(on_error), recorder:
        yield
    if caught:
        now.stop(caught[0])
