"""Writing the one result of a job. Each function returns False if the claim no longer holds."""

import functools

from sqlalchemy import Executable, select
from sqlalchemy.orm import Session

from kernelgate.judge.endings import NotJudged
from kernelgate.judge.results import refusal
from kernelgate.model.codes import Reason
from kernelgate.model.report import Report, Screening
from kernelgate_app.store import jobs, references, rulings, standings
from kernelgate_app.store.database import insert_on, is_sqlite
from kernelgate_app.store.jobs import Claim
from kernelgate_app.store.models import ReferenceVersion, Submission, Total


def store_screening(session: Session, claim: Claim, screening: Screening) -> bool:
    is_mine = jobs.finish(session, claim, screening=screening.model_dump(mode="json"))
    if is_mine and not screening.usable:
        references.pass_on_jobs(session, session.get_one(ReferenceVersion, claim.id, populate_existing=True))
    return is_mine


def store_report(session: Session, claim: Claim, report: Report) -> bool:
    speedup, environment = report.speedup, report.environment
    is_mine = jobs.finish(
        session,
        claim,
        report=report.model_dump(mode="json"),
        verdict=report.verdict,
        hardware=environment.hardware if environment else Submission.hardware,
        bitwise=report.equivalence.bitwise == "holds",
        structural=report.equivalence.structural == "holds",
        interpreted=bool(environment and environment.triton_interpreted),
        own_kernel=report.work and report.work.own_kernel,
        speedup=speedup and speedup.value,
        speedup_low=speedup and speedup.low,
        speedup_high=speedup and speedup.high,
    )
    if is_mine:
        if report.verdict == "passed" and environment is not None:
            entry = session.get_one(Submission, claim.id, populate_existing=True)
            if not entry.private:
                rulings.apply(session, entry)
                standings.enter(session, entry)
        _add_to_totals(session, environment.hardware if environment else "", report)
    return is_mine


def _add_to_totals(session: Session, hardware: str, report: Report) -> None:
    sums = {"hardware": hardware, "verdict": report.verdict, "reports": 1, "judging_s": report.duration_s}
    session.connection().execute(_adding(is_sqlite(session)), sums)


@functools.cache
def _adding(on_sqlite: bool) -> Executable:
    first = insert_on(on_sqlite, Total)
    more = {"reports": Total.reports + 1, "judging_s": Total.judging_s + first.excluded.judging_s}
    return first.on_conflict_do_update(index_elements=[Total.hardware, Total.verdict], set_=more)


def try_again(session: Session, claim: Claim, most_attempts: int) -> bool:
    """Queue a job again after a fault of the service's, unless it has had its attempts."""
    losses = session.scalars(select(claim.table.losses).filter_by(id=claim.id)).one() + 1
    return losses < most_attempts and jobs.requeue(session, claim, losses=losses)


def give_up(session: Session, claim: Claim, reason: str) -> bool:
    """End a job that the service could not do."""
    if claim.table is not Submission:
        screening = Screening(usable=False, reason=f"the service could not screen it: {reason}")
        return store_screening(session, claim, screening)
    row = session.get_one(Submission, claim.id)
    report = refusal(row.reference.title, row.filename, NotJudged(Reason.SERVICE_FAULT, reason))
    return store_report(session, claim, report)
