"""What a derivation is for: one reference, the rule that it is judged by, and this machine."""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kernelgate import local
from kernelgate.formats.source import REFERENCE_FILE, Source
from kernelgate.judge.options import Options
from kernelgate.judge.shared import shared_judge
from kernelgate.model.errors import BadFileError, KernelgateError, UsageError
from kernelgate.model.report import Environment, Level, Progress, Report
from kernelgate.model.settings import JudgeSettings, validated

CANDIDATE_FILE = "candidate.py"


@dataclass(frozen=True)
class Task:
    reference: str
    files: dict[str, str]  # the reference's Python files
    equivalence: Level
    timed: bool
    timeout: float
    environment: Environment

    @classmethod
    def screened(cls, reference: str, options: Options, progress: Callable[[Progress], None]) -> "Task":
        """Raises `UsageError` if no reply could be judged, before any is paid for."""
        try:
            source = Source.of_reference(reference)
        except BadFileError as error:
            raise UsageError(str(error)) from None
        progress(Progress(stage="starting"))
        with shared_judge(validated(JudgeSettings)) as judge:
            environment = judge.environment()
            judge.require_sandbox("nobody reads a model's code before it runs")
            if not (screening := judge.screen(source, progress)).usable:
                raise UsageError(f"{reference} is unusable: {screening.reason}")
            with contextlib.closing(judge.handle(source)) as handle:
                spec = handle.spec
        files = {name: source.text(name) for name in source.files if name.endswith(".py")}
        timed = options.benchmark and bool(spec.benchmarks)
        return cls(reference, files, options.equivalence or spec.rule.equivalence, timed, options.timeout, environment)

    def judge(self, code: bytes, progress: Callable[[Progress], None]) -> Report:
        """The report names no path of this machine. Raises when the fault is not the code's."""
        with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
            path = Path(folder, CANDIDATE_FILE)
            path.write_bytes(code)
            report = local.verify(
                self.reference,
                path,
                benchmark=self.timed,
                timeout=self.timeout,
                equivalence=self.equivalence,
                progress=progress,
            )
        if report.at_fault == "reference":
            raise UsageError(f"{self.reference} is unusable: {report.reason}")
        if report.verdict == "error":
            raise KernelgateError(f"could not verify: {report.reason}")
        return report.model_copy(update={"reference": REFERENCE_FILE, "submission": CANDIDATE_FILE, "replay": None})
