"""The routes for trainers: a reference and a kernel inline, and a reward back."""

from fastapi import Response
from fastapi.concurrency import run_in_threadpool

from kernelgate.judge import evaluation
from kernelgate.model.errors import BadFileError
from kernelgate.model.evaluations import Evaluation, Sample
from kernelgate.model.records import SubmissionRecord
from kernelgate_app.api import intake, waiting
from kernelgate_app.api.context import Caller, Service, TheService
from kernelgate_app.api.parameters import LONGEST_WAIT_S, Wait, make_router
from kernelgate_app.store.jobs import UNFINISHED
from kernelgate_app.store.models import User

router = make_router("evaluations")


def place(service: Service, user: User, sample: Sample) -> SubmissionRecord | Evaluation:
    """The same sample is judged once, unless that ended without a word on it."""
    reference, options = evaluation.reference_of(sample), evaluation.options_of(sample)
    try:
        kernel = evaluation.kernel_of(sample)
    except BadFileError as error:
        return evaluation.of_no_code(error)
    order = intake.Order(user, reference, [kernel], options, sample.hardware, is_evaluation=True)
    order.key = first_key = f"evaluate/{order.receipt()['fingerprint']}"
    while True:
        (record,) = intake.place(service, order)
        if record.status != "cancelled" and not (record.report and record.report.at_fault == "service"):
            return record
        order.key = f"{first_key}/{record.id}"


def of_record(record: SubmissionRecord) -> Evaluation:
    result = evaluation.of_report(record.report) if record.report else Evaluation(drop=record.status == "cancelled")
    return result.model_copy(update={"id": record.id, "status": record.status})


@router.post("/evaluate", responses={202: {"model": Evaluation, "description": "It is not judged yet"}})
async def evaluate(
    service: TheService, user: Caller, sample: Sample, response: Response, wait: Wait = LONGEST_WAIT_S
) -> Evaluation:
    """Judge a kernel against a reference, both given as source text."""
    placed = await run_in_threadpool(place, service, user, sample)
    return placed if isinstance(placed, Evaluation) else await get_evaluation(service, user, placed.id, response, wait)


@router.get("/evaluate/{submission_id}", responses={202: {"model": Evaluation, "description": "It is not judged yet"}})
async def get_evaluation(
    service: TheService, user: Caller, submission_id: str, response: Response, wait: Wait = 0
) -> Evaluation:
    """The answer to an earlier request."""
    record = await waiting.get_submission(service, user, submission_id, wait)
    response.status_code = 202 if record.status in UNFINISHED else 200
    return of_record(record)
