"""Writing the one result of a job. Each function returns False if the claim no longer holds."""

from sqlalchemy.orm import Session

from kernelgate.report import Report, Screening
from kernelgate_app.store import jobs
from kernelgate_app.store.jobs import Claim
from kernelgate_app.store.models import Submission


def store_screening(session: Session, claim: Claim, screening: Screening) -> bool:
    return jobs.finish(session, claim, screening=screening.model_dump(mode="json"))


def store_report(session: Session, claim: Claim, report: Report) -> bool:
    speedup = report.speedup
    return jobs.finish(
        session,
        claim,
        report=report.model_dump(mode="json"),
        verdict=report.verdict,
        hardware=report.environment and report.environment.hardware,
        bitwise=report.equivalence.bitwise == "holds",
        speedup=speedup and speedup.value,
        speedup_low=speedup and speedup.low,
        speedup_high=speedup and speedup.high,
    )


def give_up(session: Session, claim: Claim, reason: str) -> bool:
    """End a job that the service could not do."""
    if claim.table is not Submission:
        screening = Screening(usable=False, reason=f"the service could not screen it: {reason}")
        return store_screening(session, claim, screening)
    row = session.get_one(Submission, claim.id)
    names = {"reference": row.reference.title, "submission": row.filename}
    return store_report(session, claim, Report(verdict="error", at_fault="service", reason=reason, seed=0, **names))
