"""Asking Triton's real compiler about kernels that so far ran only in the interpreter."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from kernelgate.judge.endings import Failed
from kernelgate.judge.runner import Runner
from kernelgate.judge.tally import MOST_KERNELS
from kernelgate.model.codes import FindingKind, Reason, Unchecked
from kernelgate.model.kernels import CompiledKernel, heaviest
from kernelgate.model.report import Case, Finding, Gap
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call
from kernelgate.protocol.faults import FaultError
from kernelgate.render.text import describe_point

MOST_SECONDS = 120.0


@dataclass
class CompileCheck:
    runner: Runner
    target: str
    kernels: list[CompiledKernel] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    sampled: list[str] = field(default_factory=list)

    @property
    def has_target(self) -> bool:
        return self.target.startswith("sm_")

    def run(self, calls: Iterable[tuple[Case, Call]]) -> None:
        """Raises `Failed` for a kernel that does not compile. Any other trouble is only a gap in the report."""
        if not self.has_target:
            self._leave_open(
                f"whether its Triton kernels compile for a GPU (KERNELGATE_TRITON_TARGET is {self.target})"
            )
            return
        deadline = time.monotonic() + MOST_SECONDS
        with self.runner.compiled():
            for case, call in calls:
                if not self.gaps:
                    self._ask(case, call, deadline)
        if self.sampled and not self.gaps:
            self._leave_open(f"whether every autotune config of {', '.join(self.sampled[:8])} compiles; a sample does")

    def _ask(self, case: Case, call: Call, deadline: float) -> None:
        try:
            compiled = self.runner.ask(requests.Compile(call=call), deadline - time.monotonic())
            self.kernels, self.sampled = heaviest([*self.kernels, *compiled.kernels])[:MOST_KERNELS], compiled.sampled
        except FaultError as error:
            fault = error.fault
            if fault.kind == FindingKind.COMPILE_ERROR:
                raise Failed(Finding(case=case, **fault.model_dump(exclude={"ended_process"}))) from None
            if fault.kind == Reason.COMPILER_CRASH:
                where = describe_point(case.point)
                self.warnings.append(f"{fault} at {where}; with this version it would not run on a GPU there")
            else:
                subject = "the compiling process " if fault.ended_process else ""
                self._leave_open(f"whether all of its Triton kernels compile for {self.target}: {subject}{fault}")

    def _leave_open(self, what: str) -> None:
        self.gaps = [Gap.of(Unchecked.GPU_COMPILATION, what)]
