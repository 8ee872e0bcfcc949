"""Asking Triton's real compiler about kernels that so far ran only in the interpreter."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from kernelgate.formats.source import Source
from kernelgate.hosts.messages import Call, Compilation, ProblemError
from kernelgate.judging.endings import Failed
from kernelgate.report import Case, CompiledKernel, Finding
from kernelgate.sandbox.forkserver import ForkServer

MOST_SECONDS = 120.0
MOST_KERNELS = 200


@dataclass
class CompileCheck:
    server: Callable[[], ForkServer]
    source: Source
    entry: str | None
    wants_module: bool
    target: str
    kernels: list[CompiledKernel] = field(default_factory=list)
    gap: str | None = None

    def run(self, calls: Iterable[tuple[Case, Call]]) -> None:
        """Raises `Failed` for a kernel that does not compile. Any other trouble is only a gap in the report."""
        if self.target == "none":
            self.gap = "whether its Triton kernels compile for a GPU (KERNELGATE_TRITON_TARGET is none)"
            return
        sandbox = self.server().spawn("compiler", self.source)
        deadline = time.monotonic() + MOST_SECONDS
        case = None
        try:
            sandbox.call(
                "load", type(None), MOST_SECONDS, entry=self.entry, wants_module=self.wants_module, target=self.target
            )
            for case, call in calls:  # noqa: B007 (names the case in a finding)
                compiled = sandbox.call("compile", Compilation, deadline - time.monotonic(), call=call)
                self.kernels = [*self.kernels, *compiled.kernels][:MOST_KERNELS]
        except ProblemError as error:
            problem = error.problem
            if problem.kind == "compile_error":
                place = {"file": problem.file, "line": problem.line}
                raise Failed(Finding(kind=problem.kind, message=problem.message, case=case, **place)) from None
            subject = "the compiling process " if problem.ended_process else ""
            self.gap = f"whether all of its Triton kernels compile for {self.target}: {subject}{problem}"
        finally:
            sandbox.close()
