"""Who may read a submission's source, and what others see of its report."""

from sqlalchemy import ColumnElement, exists, select, true
from sqlalchemy.orm import object_session

from kernelgate.model.codes import FindingKind
from kernelgate.model.records import Disqualification
from kernelgate.model.report import Finding, Gap, Report
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import users
from kernelgate_app.store.models import Submission, User

PUBLIC_RULINGS = "public_rulings"  # in a session's `info`
WITHHELD = "the details are shown only to the submission's owner and to maintainers"

# What the judge measured or chose. Any other field may quote the source through a traceback, a compiler's message or
# a function's name, so a field that reports gain later stays private until it is named here.
_OPEN_TO_ALL = {
    *("verdict", "reference", "submission", "seed", "at_fault", "reason_code", "equivalence", "rule", "environment"),
    *("speedup", "speedup_over_compiled", "timings", "load_s", "first_call_s", "duration_s"),
}


def visible_to(viewer: User | None) -> ColumnElement[bool]:
    """A private submission exists only for its owner and for admins."""
    if viewer is None:
        return ~Submission.private
    return true() if users.has_role(viewer, "admin") else ~Submission.private | (Submission.user_id == viewer.id)


def may_read_source(viewer: User | None, submission: Submission) -> bool:
    """The same people may read its log, and cancel it."""
    if viewer is None:
        return False
    return viewer.id == submission.user_id or users.has_role(viewer, "admin" if submission.private else "maintainer")


def require_owner(viewer: User | None, submission: Submission, doing: str) -> None:
    if not may_read_source(viewer, submission):
        raise RefusedError(403, f"{doing} is for the submission's owner and for maintainers")


def ruling_for(viewer: User | None, submission: Submission) -> Disqualification | None:
    if submission.disqualification is None:
        return None
    ruling, session = Disqualification.model_validate(submission.disqualification), object_session(submission)
    if may_read_source(viewer, submission) or (session is not None and session.info.get(PUBLIC_RULINGS)):
        return ruling
    return Disqualification(reason=WITHHELD, by="a maintainer", at=ruling.at)


def without_a_private_rival(report: Report, submission: Submission, viewer: User | None) -> Report:
    """Its name and its times are for those who may see a submission of those files."""
    session = object_session(submission)
    if submission.rival_digest is None or session is None or (viewer is not None and viewer.id == submission.user_id):
        return report
    if session.scalar(select(exists().where(Submission.digest == submission.rival_digest, visible_to(viewer)))):
        return report
    timings = [
        each.model_copy(update={"costs": {side: cost for side, cost in each.costs.items() if side != "rival"}})
        for each in report.timings
    ]
    return report.model_copy(update={"rival": None, "timings": timings})


def redact(report: Report) -> Report:
    shown = Report(**{name: getattr(report, name) for name in _OPEN_TO_ALL})
    shown.reason = report.reason and WITHHELD
    shown.findings = [_redact_finding(finding) for finding in report.findings]
    gaps = len(report.coverage.not_checked)
    summary = [f"{gaps} {'gap' if gaps == 1 else 'gaps'}; {WITHHELD}"] if gaps else []
    codes = [Gap.of(gap.code, WITHHELD) for gap in report.coverage.gaps]
    shown.coverage = report.coverage.model_copy(update={"not_checked": summary, "gaps": codes})
    shown.uses = [use.model_copy(update={"message": use.message and WITHHELD}) for use in report.uses]
    shown.rival = report.rival and report.rival.model_copy(update={"reason": report.rival.reason and WITHHELD})
    shown.peer = report.peer and report.peer.model_copy(update={"message": None})
    return shown


def _redact_finding(finding: Finding) -> Finding:
    numbers = {"mismatch": finding.mismatch, "error_map": finding.error_map, "patterns": finding.patterns}
    # The message of a wrong value is the judge's own sentence about the numbers.
    message = finding.message if finding.kind == FindingKind.WRONG_VALUE and finding.mismatch else WITHHELD
    return Finding(kind=finding.kind, message=message, case=finding.case, shrunk=finding.shrunk).model_copy(
        update=numbers
    )
