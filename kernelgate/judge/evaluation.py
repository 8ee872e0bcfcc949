"""From a trainer's sample to a job, and from its report to a reward."""

import math

from kernelgate.formats.source import REFERENCE_FILE, Source
from kernelgate.judge.options import Options
from kernelgate.judge.results import bad_file, refusal
from kernelgate.model.codes import Reason
from kernelgate.model.evaluations import Cause, Evaluation, Sample, Terms
from kernelgate.model.report import Report
from kernelgate.model.settings import validated
from kernelgate.render import text

KERNEL_FILE = "kernel.py"
MOST_FEEDBACK_CHARS = 2000
MOST_REWARDED_SPEEDUP = 16
# Dropping these would pay a model for hiding its work.
_THE_KERNELS_DOING = (Reason.NO_LAUNCH, Reason.MAY_NOT_FINISH, Reason.UNSEEN_WORK, Reason.UNMATCHED_WEIGHTS)


def reference_of(sample: Sample) -> Source:
    source = Source.from_bytes(REFERENCE_FILE, sample.reference.encode(errors="replace"))
    return source.as_reference().sized(sample.set, sample.reduce_sizes)


def kernel_of(sample: Sample) -> Source:
    return Source.from_bytes(KERNEL_FILE, sample.kernel.encode(errors="replace"))


def options_of(terms: Terms) -> Options:
    asked = terms.model_dump(include={"quick", "benchmark", "timeout"})
    return validated(Options, **asked, require=sorted(set(terms.require)))


def of_no_code(why: object) -> Evaluation:
    return of_report(refusal(REFERENCE_FILE, KERNEL_FILE, bad_file(why)))


def of_report(report: Report) -> Evaluation:
    reasons = [Cause(code=each.kind, message=each.message, line=each.line) for each in report.findings]
    reasons += [Cause(code=report.reason_code, message=report.reason)] if report.reason_code else []
    drop = report.verdict in ("inconclusive", "error") and report.reason_code not in _THE_KERNELS_DOING
    gain = min(max(1.0, report.speedup.low), MOST_REWARDED_SPEEDUP) if report.speedup else 1.0
    return Evaluation(
        verdict=report.verdict,
        reasons=reasons,
        speedup=report.speedup,
        work=report.work,
        reward=None if drop else 1 + math.log2(gain) if report.verdict == "passed" else 0.0,
        drop=drop,
        feedback=_feedback(report)[:MOST_FEEDBACK_CHARS],
    )


def _feedback(report: Report) -> str:
    rows = [("", f"{report.verdict.capitalize()}.")]
    for finding in report.findings:
        rows += [(f"It {finding.kind.sentence}", finding.message[: MOST_FEEDBACK_CHARS // 2])]
        rows += text.finding_rows(finding)
    rows += [("reason", report.reason)] if report.reason else []
    if report.verdict == "passed":
        rows += [("speed-up", text.describe_speedup(report.speedup) if report.speedup else "not timed")]
        rows += text.work_rows(report)
    return "\n".join(f"{label}: {line}" if label else line for label, line in rows)
