"""Stray accesses on a GPU that change no result and cause no fault: only compute-sanitizer sees those."""

import contextlib
import re
import shutil

from kernelgate.formats.source import Source
from kernelgate.judge.endings import Failed
from kernelgate.model.errors import SandboxError
from kernelgate.model.report import Case, Finding, Report
from kernelgate.model.settings import JudgeSettings
from kernelgate.protocol.calls import Call
from kernelgate.protocol.faults import ProblemError
from kernelgate.protocol.replies import Sanitized
from kernelgate.protocol.requests import Sanitize
from kernelgate.protocol.spec import Loading
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.sandbox.toolchain import search_path

MOST_SECONDS = 240.0
MOST_CASES = 8
_NAME_BEFORE_ARGUMENTS = re.compile(r"(\w+)\s*(?:[<(]|\+0x|$)")


def find_sanitizer(settings: JudgeSettings, on_gpu: bool) -> str | None:
    if settings.sanitizer == "auto":
        return shutil.which("compute-sanitizer", path=search_path()) if on_gpu else None
    return None if settings.sanitizer == "none" else settings.sanitizer


def sanitize(
    program: str, server: ForkServer, source: Source, calls: list[tuple[Case, Call]], report: Report, loading: Loading
) -> None:
    """Raises `Failed` for a fault in the submission's own kernels. Any other trouble is only a gap in the report."""
    try:
        with contextlib.closing(server.spawn("sanitizer", source, tool=program)) as sandbox:
            given = [call for _, call in calls]
            found = sandbox.ask(Sanitize(program=program, loading=loading, calls=given), MOST_SECONDS)
    except (ProblemError, SandboxError) as error:
        found = Sanitized(gap=str(error))
    if found.gap is not None:
        report.coverage.not_checked.append(
            f"accesses beside tensors, since compute-sanitizer did not finish: {found.gap}"
        )
    elif found.fault is None:
        report.notes.append(f"compute-sanitizer found no invalid access in {len(calls)} cases")
    elif _is_uploaded(found.kernel, source):
        message = f"compute-sanitizer: {found.fault}, at {found.kernel}"
        raise Failed(Finding(kind="out_of_bounds", message=message, case=calls[found.call % len(calls)][0]))
    else:
        report.warnings.append(f"compute-sanitizer: {found.fault}, in a library's kernel: {found.kernel}")


def _is_uploaded(kernel: str, source: Source) -> bool:
    """PyTorch's and NVIDIA's own kernels are known to raise alarms, which are not the submission's to mend."""
    name = _NAME_BEFORE_ARGUMENTS.search(kernel.rpartition(":")[2] if kernel.startswith("0x") else kernel)
    if name is None or re.match(r"(void )?(at|c10|cub|cudnn|thrust)::", kernel):
        return False
    return any(re.search(rb"\b%b\b" % name[1].encode(), data) for data in source.files.values())
