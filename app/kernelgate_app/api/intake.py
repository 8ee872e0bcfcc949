"""Taking uploads in, under the same roles and limits from the API and from the pages."""

import hashlib
import json
import logging
import re
from collections.abc import Sequence

from starlette.datastructures import UploadFile

from kernelgate.formats import archives
from kernelgate.formats.source import MAX_NAME_CHARS, Source
from kernelgate.records import MOST_IN_BATCH, SubmissionRecord
from kernelgate.settings import MIB, Options
from kernelgate_app.api.context import Service
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import quotas, receipts, references, submissions, users
from kernelgate_app.store.models import ReferenceVersion, User

log = logging.getLogger(__name__)


def register(service: Service, user: User, name: str, file: UploadFile) -> tuple[ReferenceVersion, bool]:
    """The version that holds this content, and whether it is new."""
    users.require_role(user, "maintainer", "registering a reference")
    source = sources_of([file])[0].as_reference()
    with service.database.begin() as session:
        reference, is_new = references.register(session, user, name, source)
        quotas.charge(session, user, service.settings, uploads=1, jobs=0)
    service.waker.wake(None)
    return reference, is_new


def submit(
    service: Service,
    user: User,
    reference: str | Source,
    files: Sequence[UploadFile],
    options: Options,
    hardware: str | None,
    *,
    against: str | None = None,
    private: bool = False,
    key: str | None = None,
) -> list[SubmissionRecord]:
    """All are queued, or none. `against` is the id of a rival, and `key` an idempotency key."""
    sources = sources_of(files)
    ids = [submissions.new_id() for _ in sources]
    with service.database.begin() as session:
        if key is not None:
            asked = [getattr(options, name) for name in sorted(options.model_fields_set)]
            fingerprint = _fingerprint([reference, hardware, against, private, asked, sources])
            if (earlier := receipts.take(session, user, key, fingerprint, ids)) is not None:
                return submissions.records(submissions.find_all(session, earlier, user, reports=True), user)
        if isinstance(reference, Source):
            version = references.unlisted(session, user, reference)
        else:
            version = references.resolve(session, reference)
        if against is not None:
            rival = submissions.find(session, against, user)
            theirs = {"rival": submissions.source_of(session, user, rival), "rival_entry": rival.entry}
            options = options.model_copy(update=theirs)
        by_id = dict(zip(ids, sources, strict=True))
        made = submissions.add_all(session, user, version, by_id, options, hardware, private=private)
        quotas.charge(session, user, service.settings, uploads=len(sources), jobs=len(sources))
    service.waker.wake(hardware)
    for record in made:
        log.info("accepted", extra={"submission": record.id, "reference": record.reference, "user": record.user})
    return made


def _fingerprint(request: list[object]) -> str:
    text = json.dumps(request, default=lambda source: [source.name, source.digest])
    return hashlib.sha256(text.encode()).hexdigest()


def sources_of(files: Sequence[UploadFile]) -> list[Source]:
    if len(files) > MOST_IN_BATCH:
        raise RefusedError(413, f"a batch holds at most {MOST_IN_BATCH} files")
    sources, unpacked = [], 0
    for file in files:
        name = re.split(r"[/\\]", file.filename or "")[-1]
        name = "".join(char if char.isprintable() else "_" for char in name)[-MAX_NAME_CHARS:]
        sources.append(Source.from_bytes(name or "upload.py", file.file.read()))
        unpacked += sum(map(len, sources[-1].files.values()))
        if len(sources) > 1 and unpacked > archives.MAX_UNPACKED_BYTES:
            raise RefusedError(413, f"the batch unpacks to over {archives.MAX_UNPACKED_BYTES // MIB} MiB")
    return sources
