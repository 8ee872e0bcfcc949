"""A first submission for a reference, written from its autograd graph in a sandbox and checked by the judge."""

import contextlib
import os
from collections.abc import Callable
from concurrent.futures import wait

from kernelgate.formats.source import REFERENCE_FILE, Source
from kernelgate.judge.aside import Aside
from kernelgate.judge.endings import NotJudged, Skipped, Undecided
from kernelgate.judge.options import Options
from kernelgate.judge.pipeline import Judge, usual_plan
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.screening import screen
from kernelgate.judge.shared import shared_judge
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.errors import BadFileError, SandboxError, UsageError
from kernelgate.model.report import Case, Progress, Report
from kernelgate.model.settings import MIB, JudgeSettings, validated
from kernelgate.model.text import printable
from kernelgate.protocol.calls import Call, Style
from kernelgate.protocol.draft import LIMIT, Draft, WriteDraft
from kernelgate.protocol.faults import Fault, FaultError
from kernelgate.protocol.requests import LoadReference
from kernelgate.protocol.spec import Spec
from kernelgate.render.text import describe_case


def scaffold(reference: str | os.PathLike[str], *, progress: Callable[[Progress], None] | None = None) -> str:
    """Python source that has passed the bitwise check against the reference.

    Raises `UsageError` for a path that cannot be read, and for a reference that is unusable or cannot be scaffolded.
    """
    progress = progress or (lambda _: None)
    try:
        source = Source.of_reference(reference)
    except BadFileError as error:
        raise UsageError(str(error)) from None
    seed = usual_plan(source)  # so that a later `verify` finds the reference work cached
    with shared_judge(validated(JudgeSettings)) as judge:
        progress(Progress(stage="tracing"))
        spec, draft = write_draft(judge, source, seed, screens=True)
        code = "\n".join(str(printable(line)) for line in draft.code.split("\n"))
        options = Options(seed=seed, benchmark=False, equivalence="bitwise", try_uses=False)
        report = judge.verify(
            _narrowed(source, spec, draft), Source("scaffold.py", {"scaffold.py": code.encode()}), options, progress
        )
    if report.verdict != "passed":
        raise _not_passed(source, report)
    return code


def stated_limits(code: str) -> list[str]:
    """What a scaffold's docstring says that it leaves out."""
    paragraphs = code.removeprefix('"""').partition('"""')[0].split("\n\n")
    return [" ".join(paragraph.split()) for paragraph in paragraphs if paragraph.startswith(LIMIT)]


def _plan(handle: ReferenceHandle, seed: int) -> tuple[list[Case], Call]:
    name = handle.source.name
    try:
        if peer := handle.spec.peer:
            raise UsageError(f"{name} is in {peer.format}'s format; scaffolds need our own")
        plan = handle.plan(seed)
        cases = plan.cases or plan.large
        if not cases:
            raise Skipped(f"no point of DOMAIN fits in memory; {plan.all_gaps[0].text}")
        return cases, handle.call(cases[0], Style())
    except (Skipped, Undecided) as reason:
        raise UsageError(f"{name} is unusable: {reason}") from None
    except NotJudged as stop:
        if stop.ending.at_fault == "service":
            raise SandboxError(str(stop)) from None
        raise UsageError(f"{name} is unusable: {stop}") from None


def write_draft(judge: Judge, source: Source, seed: int, *, screens: bool = False) -> tuple[Spec, Draft]:
    """The sandbox's own answer, which the judge has yet to check. `screens` does that check's first work meanwhile."""
    settings, limit_s = judge.settings, judge.settings.reference_timeout
    with contextlib.closing(judge.handle(source)) as handle, contextlib.closing(Aside()) as aside:
        (cases, call), spec = _plan(handle, seed), handle.spec
        is_step = [operand.shape for operand in call.upstream.values()] == [()]
        screening = aside.start(screen, handle, seed, lambda _: None, is_step) if screens else None
        with contextlib.closing(judge.server.spawn("scaffolder", source)) as sandbox:
            try:
                sandbox.ask(LoadReference(memory_bytes=judge.server.memory_mb * MIB, seconds=limit_s), limit_s)
                draft = sandbox.ask(WriteDraft(cases=cases), limit_s)
            except FaultError as error:
                raise UsageError(f"{source.name} cannot be scaffolded: {_explained(error.fault, settings)}") from None
        if screening is not None:
            wait([screening])  # the check meets whatever went wrong in it again
        return spec, draft


def _explained(fault: Fault, settings: JudgeSettings) -> str:
    if fault.kind == FindingKind.TIMEOUT:
        return f"tracing took more than {settings.reference_timeout:g} s (KERNELGATE_REFERENCE_TIMEOUT)"
    return f"the tracing process {fault}" if fault.ended_process or fault.kind == Reason.SERVICE_FAULT else str(fault)


def _narrowed(source: Source, spec: Spec, draft: Draft) -> Source:
    """The reference without the points that the scaffold says it leaves out."""
    lines = []
    for axis in spec.axes:
        if axis.is_size and axis.name in draft.largest:
            kept = axis.values[: axis.values.index(axis.at_most(draft.largest[axis.name])) + 1]
            lines.append(f"DOMAIN = {{**DOMAIN, {axis.name!a}: {kept!r}}}")
    if draft.benchmarks != list(range(len(spec.benchmarks))):
        lines.append(f"BENCHMARKS = [BENCHMARKS[index] for index in {draft.benchmarks}]")
    ending = "".join(f"\n{line}\n" for line in lines).encode()
    return Source(source.name, source.files | {REFERENCE_FILE: source.files[REFERENCE_FILE] + ending})


def _not_passed(source: Source, report: Report) -> Exception:
    if report.at_fault == "service":
        return SandboxError(str(report.reason))
    if report.at_fault == "reference":
        return UsageError(f"{source.name} is unusable: {report.reason}")
    why = report.reason
    for finding in report.findings:
        why = finding.message + (f", with {describe_case(finding.case)}" if finding.case else "")
    return UsageError(f"{source.name} cannot be scaffolded: the traced code does not pass the bitwise check: {why}")
