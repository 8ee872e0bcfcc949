"""The forms that upload a submission or a reference. A refused form comes back as it was filled in."""

import contextlib
import hashlib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from fastapi import APIRouter, Response
from starlette.datastructures import FormData, UploadFile

from kernelgate.formats.source import REFERENCE_FILE
from kernelgate.judge.options import Options
from kernelgate.model.errors import KernelgateError
from kernelgate.model.settings import validated
from kernelgate_app.api import intake
from kernelgate_app.config import NAME_PATTERN, NAME_RULE
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import references, submissions, users, workers
from kernelgate_app.web import access
from kernelgate_app.web.access import Anyone, Member, Posted, Visit
from kernelgate_app.web.responses import page, see

_FIELDS = ("name", "reference", "code", "filename", "entry", "hardware", "benchmark", "compiled", "private", "kept")
_MOST_RETURNED_BYTES = 2**20
_WHOLE_FORM = "form"

router = APIRouter()


@dataclass
class Draft:
    """What was filled in, and what is wrong with it, by field."""

    typed: dict[str, str]
    mistakes: dict[str, str] = field(default_factory=dict)
    refusal: RefusedError | None = None
    file: UploadFile | None = None
    file_note: str | None = None

    @classmethod
    def blank(cls, **values: str) -> "Draft":
        return cls(dict.fromkeys(_FIELDS, "") | values)

    @classmethod
    def sent(cls, form: FormData) -> "Draft":
        file = form.get("file")
        chosen = file if isinstance(file, UploadFile) and file.filename else None
        return cls({name: access.field(form, name) for name in _FIELDS}, file=chosen)

    def given(self, name: str) -> str | None:
        return self.typed[name].strip() or None

    @contextlib.contextmanager
    def checking(self, name: str) -> Iterator[None]:
        try:
            yield
        except KernelgateError as error:
            is_of_form = isinstance(error, RefusedError) and error.status not in (404, 422)
            self.mistakes[_WHOLE_FORM if is_of_form else name] = str(error).removeprefix(f"{name}: ")
            self.refusal = error if isinstance(error, RefusedError) and is_of_form else self.refusal

    def upload(self, usual_name: str) -> UploadFile:
        if self.file is not None and self.typed["kept"] == _digest(self.typed["code"]):
            self.typed["code"] = ""  # that text was put there for them, and they have chosen a file again
        if (self.file is None) == (self.given("code") is None):
            raise RefusedError(422, "choose a file or paste code" + (", not both" if self.file else ""))
        pasted = io.BytesIO(self.typed["code"].encode(errors="replace"))
        if self.typed["code"].lstrip().startswith("{"):  # no module starts so, and a peer's solution does
            usual_name = "pasted.json"
        upload = self.file or UploadFile(pasted, filename=self.given("filename") or usual_name)
        upload.file.seek(0)
        return upload

    def keep_file(self) -> None:
        """No page can fill in a file field, so a text file comes back as pasted code."""
        if self.file is None:
            return
        self.file_note = f"{self.file.filename} was not kept: choose it again."
        self.file.file.seek(0)
        data = self.file.file.read(_MOST_RETURNED_BYTES + 1)
        if self.given("code") is None and 0 < len(data) <= _MOST_RETURNED_BYTES and b"\0" not in data:
            with contextlib.suppress(UnicodeDecodeError):
                self.typed |= {"code": data.decode("utf-8-sig"), "filename": self.file.filename or ""}
                self.typed["kept"] = _digest(self.typed["code"])
                self.file_note = f"The text of {self.file.filename} is kept below."


def _digest(code: str) -> str:
    """A browser changes line endings."""
    return hashlib.sha256(" ".join(code.split()).encode(errors="replace")).hexdigest()


def _form_page(visit: Visit, template: str, draft: Draft) -> Response:
    draft.keep_file()
    with visit.service.reading() as session:
        names = [row.name for row in references.defaults(session)] if visit.user else []
        hardware = workers.live_hardware(session) if visit.user else []
    status = draft.refusal.status if draft.refusal else 422 if draft.mistakes else 200
    response = page(visit, template, status, draft=draft, names=names, hardware=hardware)
    response.headers.update(draft.refusal.headers or {} if draft.refusal else {})
    return response


@router.get("/submit")
def submission_form(visit: Member, reference: str = "") -> Response:
    return _form_page(visit, "submit.html", Draft.blank(reference=reference, benchmark="on"))


@router.post("/submit")
def submit(visit: Anyone, form: Posted) -> Response:
    draft = Draft.sent(form)
    with draft.checking(_WHOLE_FORM):
        user = visit.require_own(form)
        reference, hardware = draft.given("reference") or "", draft.given("hardware")
        with draft.checking("reference"), visit.service.reading() as session:
            references.resolve(session, reference)
        with draft.checking("hardware"):
            submissions.require_hardware_name(hardware)
        with draft.checking("entry"):
            ticked = {"benchmark": bool(draft.typed["benchmark"]), "compiled_baseline": bool(draft.typed["compiled"])}
            options = validated(Options, entry=draft.given("entry"), **ticked)
        with draft.checking("file"):
            files, private = [draft.upload("kernel.py")], bool(draft.typed["private"])
            if not draft.mistakes:
                (queued,) = intake.submit(
                    visit.service,
                    user,
                    reference,
                    files,
                    options,
                    hardware,
                    private=private,
                    once=access.field(form, "once"),
                )
                return see(f"/submissions/{queued.id}")
    return _form_page(visit, "submit.html", draft)


@router.get("/register")
def reference_form(visit: Member, name: str = "") -> Response:
    users.require_role(visit.member, "maintainer", "registering a reference")
    return _form_page(visit, "register.html", Draft.blank(name=name))


@router.post("/register")
def register(visit: Anyone, form: Posted) -> Response:
    draft = Draft.sent(form)
    with draft.checking(_WHOLE_FORM):
        user, name = visit.require_own(form), draft.given("name") or ""
        users.require_role(user, "maintainer", "registering a reference")
        if not re.fullmatch(NAME_PATTERN, name):
            draft.mistakes["name"] = f"a name is {NAME_RULE}"
        with draft.checking("file"):
            file = draft.upload(REFERENCE_FILE)
            if not draft.mistakes:
                row, is_new = intake.register(visit.service, user, name, file)
                return see(f"/references/{row.title}" + ("" if is_new else "?unchanged=true"))
    return _form_page(visit, "register.html", draft)
