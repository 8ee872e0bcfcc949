"""KernelGYM's protocol, so that its trainers need only another URL."""

import base64
import contextlib
import hashlib
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPAuthorizationCredentials
from pydantic import BaseModel, Field

from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.evaluations import Evaluation, Sample
from kernelgate.model.records import SubmissionRecord
from kernelgate.model.report import Report
from kernelgate.model.text import Text
from kernelgate.model.work import OWN
from kernelgate_app.api import evaluations, operations, waiting
from kernelgate_app.api.context import Service, TheService
from kernelgate_app.api.parameters import LONGEST_WAIT_S
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import receipts
from kernelgate_app.store.models import Receipt, User

_EARLY_S = 5.0  # before its client gives up on the request; it then polls
_WHOLE_US = 1_000_000
_NOT_COMPILED = {
    FindingKind.COMPILE_ERROR: "COMPILATION",
    FindingKind.SYNTAX_ERROR: "SYNTAX",
    FindingKind.NO_ENTRY_POINT: "INSTANTIATION",
}
_ERROR_CODES: dict[str, str] = {
    **{str(kind): code for kind, code in _NOT_COMPILED.items()},
    **dict.fromkeys((FindingKind.RAISED, FindingKind.CRASHED), "RUNTIME"),
    **dict.fromkeys((FindingKind.TIMEOUT, Reason.MAY_NOT_FINISH, Reason.NEEDS_TIME), "TIMEOUT"),
    **dict.fromkeys((FindingKind.OVER_LIMIT, Reason.NEEDS_MEMORY, Reason.TOO_LARGE), "RESOURCE"),
    **dict.fromkeys((Reason.BAD_REFERENCE, Reason.BAD_SETTING), "VALIDATION"),
    Reason.MISSING_PACKAGE: "IMPORT",
}
_DECOYS = (FindingKind.NO_OWN_KERNEL, Reason.NO_LAUNCH)


class _Route(APIRoute):
    """The token is checked before the body is read, and a bad body is 400."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def admit_first(request: Request) -> Response:
            token = HTTPAuthorizationCredentials(scheme="Bearer", credentials=_token_in(request))
            request.state.user = await request.app.state.service.caller_of(token)
            try:
                return await handle(request)
            except RequestValidationError as error:
                raise RefusedError(
                    400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
                ) from None

        return admit_first


def _token_in(request: Request) -> str:
    """Clients send a URL's credentials as basic authentication."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(value).decode().partition(":")
            return password or user
    return value if scheme.lower() == "bearer" else ""


async def _caller(request: Request) -> User:
    user: User = request.state.user
    return user


Caller = Annotated[User, Depends(_caller)]
router = APIRouter(prefix="/kernelgym", route_class=_Route, include_in_schema=False)
probes = APIRouter(prefix="/kernelgym", include_in_schema=False)


class Task(BaseModel):
    """Its other fields choose trials and tools, which are the judge's to choose."""

    task_id: Annotated[Text, Field(min_length=1, max_length=100)]
    reference_code: str = Field(min_length=10, max_length=100_000)
    kernel_code: str = Field(min_length=10, max_length=100_000)
    entry_point: str = Field("Model", pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$")
    timeout: float | None = Field(None, ge=10, le=3600)
    measure_performance: bool | None = None

    def sample(self, reduce_sizes: bool) -> Sample:
        name, is_usual = self.entry_point, self.entry_point == "Model"
        return Sample(
            reference=self.reference_code + ("" if is_usual else f"\n\nModel = {name}\n"),
            kernel=self.kernel_code + ("" if is_usual else f"\n\nModelNew = {name}New\n"),
            timeout=self.timeout,
            benchmark=self.measure_performance is not False,
            reduce_sizes=reduce_sizes,
        )


def _key(task_id: str) -> str:
    return f"kernelgym/{hashlib.sha256(task_id.encode(errors='replace')).hexdigest()}"


def _submission_of(service: Service, user: User, task_id: str) -> str | None:
    with service.reading() as session:
        receipt = session.get(Receipt, (user.id, _key(task_id)))
        return receipt.submission_ids[0] if receipt else None


def _place(service: Service, user: User, task: Task) -> None:
    if _submission_of(service, user, task.task_id) is None:
        placed = evaluations.place(service, user, task.sample(service.settings.kernelgym_reduce_sizes))
        if isinstance(placed, Evaluation):
            raise RefusedError(400, placed.reasons[0].message)
        receipt = {"user_id": user.id, "key": _key(task.task_id), "fingerprint": "", "submission_ids": [placed.id]}
        with service.database.begin() as session:
            receipts.take(session, [receipt])


async def _result(service: Service, user: User, task_id: str, wait_s: float) -> dict[str, Any]:
    if (found := await run_in_threadpool(_submission_of, service, user, task_id)) is None:
        raise RefusedError(404, "there is no such task")
    record = await waiting.get_submission(service, user, found, wait_s)
    status = {"queued": "pending", "running": "processing"}.get(record.status, record.status)
    head = {"task_id": task_id, "status": status, "submitted_at": record.created_at, "assigned_device": record.hardware}
    return head | (_judged(record, record.report) if record.report else {})


def _judged(record: SubmissionRecord, report: Report) -> dict[str, Any]:
    result, is_right = evaluations.of_record(record), report.verdict == "passed"
    code = result.reasons[0].code if result.reasons else ""
    compiled = code not in _NOT_COMPILED and not result.drop
    error = _ERROR_CODES.get(code, "SYSTEM" if result.drop else "CORRECTNESS")
    speedup = report.speedup if is_right else None
    return {
        "status": "completed" if compiled else "failed",
        "compiled": compiled,
        "correctness": is_right,
        "decoy_kernel": code in _DECOYS,
        "reference_runtime": sum(timing.reference_median_ms for timing in report.timings),
        "kernel_runtime": sum(timing.submission_median_ms for timing in report.timings),
        "speedup": 0.0 if speedup is None else 1.0 if speedup.low <= 1 <= speedup.high else speedup.value,
        "metadata": _coverage(report) | {"verdict": report.verdict, "drop": result.drop, "submission_id": record.id},
        "error_message": None if is_right else result.feedback,
        "error_code": None if is_right else f"{error}_ERROR",
        "completed_at": record.finished_at,
        "processing_time": report.duration_s,
    }


def _coverage(report: Report) -> dict[str, Any]:
    """Trainers mask a sample that lacks the two times. Without a GPU, shares by data flow stand in for them."""
    parts = report.work.parts if report.work else []
    is_timed = any(part.time_ms for part in parts)
    micros = [1000 * (part.time_ms or 0) if is_timed else _WHOLE_US * part.share for part in parts]
    own = [part.language in OWN and part.role == "computes" for part in parts]
    return {
        "num_custom_kernels": sum(own),
        "num_total_kernels": len(parts),
        "custom_kernel_cuda_time_in_profiling_us": sum(us for us, is_own in zip(micros, own, strict=True) if is_own),
        "total_kernel_run_time_in_profiling_us": sum(micros),
        "coverage_by": "time" if is_timed else "data flow",
    }


@probes.get("/health")
def health(service: TheService) -> dict[str, str]:
    operations.readyz(service)
    return {"status": "healthy"}


@router.post("/evaluate")
async def evaluate(service: TheService, user: Caller, task: Task) -> dict[str, Any]:
    await run_in_threadpool(_place, service, user, task)
    return await _result(service, user, task.task_id, min(task.timeout or LONGEST_WAIT_S, LONGEST_WAIT_S) - _EARLY_S)


@router.get("/status/{task_id:path}")
@router.get("/results/{task_id:path}")
async def result(service: TheService, user: Caller, task_id: str) -> dict[str, Any]:
    return await _result(service, user, task_id, 0)
