"""Stray accesses on a GPU that change no result and cause no fault: only compute-sanitizer sees those."""

import contextlib
import re
import shutil

from kernelgate.formats.source import Source
from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Failed
from kernelgate.judge.results import Result
from kernelgate.model.codes import FindingKind, Unchecked
from kernelgate.model.errors import SandboxError
from kernelgate.model.report import Case, Finding, Gap, Progress
from kernelgate.model.settings import JudgeSettings
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.replies import Sanitized
from kernelgate.protocol.requests import Sanitize
from kernelgate.sandbox.toolchain import search_path

MOST_SECONDS = 240.0
MOST_CASES = 8
_NAME_BEFORE_ARGUMENTS = re.compile(r"(\w+)\s*(?:[<(]|\+0x|$)")


def find_sanitizer(settings: JudgeSettings, on_gpu: bool) -> str | None:
    if settings.sanitizer == "auto":
        return shutil.which("compute-sanitizer", path=search_path()) if on_gpu else None
    return None if settings.sanitizer == "none" else settings.sanitizer


def sanitize(candidate: Candidate, so_far: Result) -> Result:
    """Only a fault in the submission's own kernels fails it. Any other trouble is a gap in the report."""
    tools, source = candidate.tools, candidate.source
    if (program := find_sanitizer(tools.settings, tools.on_gpu)) is None:
        return _unseen("which need compute-sanitizer") if tools.on_gpu else Result()
    if candidate.ranks:
        return _unseen("since compute-sanitizer is not run on ranks")
    candidate.progress(Progress(stage="running compute-sanitizer"))
    calls = list(candidate.plain_calls(_sample(candidate)))
    try:
        with contextlib.closing(tools.server.spawn("sanitizer", source, tool=program)) as sandbox:
            given = [call for _, call in calls]
            found = sandbox.ask(Sanitize(program=program, loading=candidate.loading, calls=given), MOST_SECONDS)
    except (FaultError, SandboxError) as error:
        found = Sanitized(gap=str(error))
    if found.gap is not None:
        return _unseen(f"since compute-sanitizer did not finish: {found.gap}")
    if found.fault is None:
        return Result(notes=[f"compute-sanitizer found no invalid access in {len(calls)} cases"])
    if _is_uploaded(found.kernel, source):
        message = f"compute-sanitizer: {found.fault}, at {found.kernel}"
        raise Failed(Finding(kind=FindingKind.OUT_OF_BOUNDS, message=message, case=calls[found.call % len(calls)][0]))
    return Result(warnings=[f"compute-sanitizer: {found.fault}, in a library's kernel: {found.kernel}"])


def _unseen(why: str) -> Result:
    return Result(gaps=[Gap.of(Unchecked.STRAY_ACCESSES, f"accesses beside tensors, {why}")])


def _sample(candidate: Candidate) -> list[Case]:
    """Of the cases that passed: the largest of each Triton variant, and others from small to large."""
    tally, plan = candidate.tally, candidate.plan
    ordinary = [case for case in tally.passed if case not in (*plan.large, *plan.benchmarks)] or tally.passed[:1]
    cases = [case for case in tally.variants.values() if case in ordinary][: MOST_CASES // 2]
    return cases + ordinary[:: 1 + len(ordinary) // (MOST_CASES - len(cases))]


def _is_uploaded(kernel: str, source: Source) -> bool:
    """PyTorch's and NVIDIA's own kernels are known to raise alarms, which are not the submission's to mend."""
    name = _NAME_BEFORE_ARGUMENTS.search(kernel.rpartition(":")[2] if kernel.startswith("0x") else kernel)
    if name is None or re.match(r"(void )?(at|c10|cub|cudnn|thrust)::", kernel):
        return False
    return any(re.search(rb"\b%b\b" % name[1].encode(), data) for data in source.files.values())
