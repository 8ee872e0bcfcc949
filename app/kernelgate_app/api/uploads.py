"""The routes that take submissions."""

from typing import Annotated

from fastapi import Form, Header, Request, UploadFile
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from kernelgate.formats import archives
from kernelgate.formats.source import Source
from kernelgate.judge.options import Options
from kernelgate.model.records import SubmissionList, SubmissionRecord
from kernelgate.model.report import Level, Requirement
from kernelgate.model.settings import validated
from kernelgate_app.api import intake
from kernelgate_app.api.admission import SubmissionUpload
from kernelgate_app.api.context import Caller, TheService
from kernelgate_app.api.parameters import make_router
from kernelgate_app.errors import RefusedError
from kernelgate_app.store.models import User
from kernelgate_app.store.receipts import KEY_PATTERN

router = make_router("submissions", SubmissionUpload)

_LIGHT_BYTES = 2**16
_MULTIPART = Form(media_type="multipart/form-data")
Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", pattern=f"^{KEY_PATTERN}$", description="Makes the request safe to repeat"),
]


class _Fields(BaseModel):
    reference: str | None = Field(None, description="`name` or `name@version`")
    reference_file: UploadFile | None = Field(None, description="In place of `reference`; implies `private`")
    entry: str | None = Field(None, description="`package.module:name`")
    hardware: str | None = Field(None, description="Any worker's if left out")
    benchmark: bool = True
    compiled_baseline: bool = Field(False, description="Also time `torch.compile` of the reference")
    against: str | None = Field(None, description="The id of a submission to be timed against in the same run")
    rival: UploadFile | None = Field(None, description="In place of `against`")
    rival_entry: str | None = None
    equivalence: Level | None = Field(None, description="Replaces the reference's EQUIVALENCE; needs `private`")
    require: list[Requirement] = Field(
        [], max_length=64, description="Optional uses, or `own_kernel`; repeat the field"
    )
    try_uses: bool = Field(True, description="Whether the other optional uses are tried")
    timeout: float | None = Field(None, description="Seconds of its own running time, at most the worker's limit")
    private: bool = Field(False, description="Seen only by its owner and admins, and on no leaderboard")


class OneSubmission(_Fields):
    file: UploadFile


class Batch(_Fields):
    file: list[UploadFile]


def _order(user: User, form: _Fields, files: list[UploadFile], key: str | None) -> intake.Order:
    reference: str | Source | None = form.reference or None
    if form.reference_file is not None:
        if reference is not None:
            raise RefusedError(422, "give reference or reference_file, not both")
        (reference,) = intake.sources_of([form.reference_file])
    if reference is None:
        raise RefusedError(422, "reference: Field required")
    if form.rival is not None and form.against:
        raise RefusedError(422, "give against or rival, not both")
    if form.equivalence and not form.private and form.reference_file is None:
        raise RefusedError(422, "equivalence needs private=true: a leaderboard's entries all meet the reference's own")
    options = validated(
        Options,
        **{name: getattr(form, name) for name in ("benchmark", "compiled_baseline", "equivalence", "timeout")},
        require=form.require,
        try_uses=form.try_uses,
        entry=form.entry or None,
        rival=form.rival and intake.sources_of([form.rival])[0],
        rival_entry=form.rival_entry or None,
    )
    hardware, against = form.hardware or None, form.against or None
    return intake.Order(user, reference, intake.sources_of(files), options, hardware, against, form.private, key)


def _is_light(form: OneSubmission) -> bool:
    """One small file and no archive, so that neither reading nor storing it holds up other requests."""
    if form.rival or form.reference_file or form.against or (form.file.size or 0) > _LIGHT_BYTES:
        return False
    content = form.file.file.read()
    form.file.file.seek(0)
    return (form.file.filename or "").endswith(".py") and not archives.is_archive(content)


@router.post("/submissions", status_code=202)
async def submit(
    request: Request, service: TheService, user: Caller, form: Annotated[OneSubmission, _MULTIPART], key: Key = None
) -> SubmissionRecord:
    """Queue a Python file, or a .zip or .tar.gz archive."""
    made: list[SubmissionRecord]
    if _is_light(form):
        made = await request.app.state.place_order(_order(user, form, [form.file], key))
    else:
        made = await run_in_threadpool(lambda: intake.place(service, _order(user, form, [form.file], key)))
    return made[0]


@router.post("/submissions/batch", status_code=202)
def submit_batch(
    service: TheService, user: Caller, form: Annotated[Batch, _MULTIPART], key: Key = None
) -> SubmissionList:
    """Queue each `file` with the same options: all of them, or none."""
    return SubmissionList(submissions=intake.place(service, _order(user, form, form.file, key)))
