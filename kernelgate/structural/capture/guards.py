"""What else must hold during a capture, for the graph to be what the code does."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelgate.runtimes.triton import launches, watch
from kernelgate.structural.capture.traced import DECLARE, refuse


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    if "torch._dynamo" in sys.modules:
        torch.compiler.set_stance("force_eager")
    with (
        sdpa_kernel(SDPBackend.MATH),
        launches.intercepted(
            lambda kernel: refuse(f"it launches the Triton kernel {kernel} outside a fusion; {DECLARE}")
        ),
        _no_fallbacks(),
    ):
        yield


@contextlib.contextmanager
def _no_fallbacks() -> Iterator[None]:
    """Code that catches a RuntimeError, such as an extension's on a traced tensor, may go another way untraced."""
    now, prefix = watch.current, f"{watch.current.root}/"
    raised = []

    def in_frame(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception" and issubclass(argument[0], RuntimeError):
            first_line = str(argument[1]).partition("\n")[0][:200]
            raised.append(now.problem("not_capturable", f"it catches an error while it is traced: {first_line}"))
        return in_frame

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if not frame.f_code.co_filename.startswith(prefix):
            return None
        frame.f_trace_lines = False
        return in_frame

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(None)
    if raised:
        now.stop(raised[0])
