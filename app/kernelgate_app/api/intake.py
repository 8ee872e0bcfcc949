"""Taking uploads in, under the same roles and limits from the API and from the pages."""

import functools
import hashlib
import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session
from starlette.datastructures import UploadFile

from kernelgate.formats import archives
from kernelgate.formats.source import MAX_NAME_CHARS, Source
from kernelgate.judge.options import Options
from kernelgate.model.records import MOST_IN_BATCH, SubmissionRecord
from kernelgate.model.settings import MIB
from kernelgate_app.api.context import Service
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import quotas, receipts, references, submissions, users
from kernelgate_app.store.database import is_outage
from kernelgate_app.store.models import ReferenceVersion, User
from kernelgate_app.store.submissions import Addition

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


@dataclass
class Order:
    """One request's submissions: all are queued, or none."""

    user: User
    reference: str | Source
    sources: list[Source]
    options: Options
    hardware: str | None
    against: str | None = None  # the id of a rival
    private: bool = False
    key: str | None = None  # of idempotency
    is_evaluation: bool = False

    def __post_init__(self) -> None:
        self.ids = [submissions.new_id() for _ in self.sources]

    def receipt(self) -> dict[str, Any]:
        options = {name: getattr(self.options, name) for name in self.options.model_fields_set}
        asked = [self.reference, self.sources, options, self.hardware, self.against, self.private]
        text = json.dumps(asked, sort_keys=True, default=lambda source: [source.name, source.digest])
        fingerprint = hashlib.sha256(text.encode()).hexdigest()
        return {"user_id": self.user.id, "key": self.key, "fingerprint": fingerprint, "submission_ids": self.ids}


class _RepeatedError(Exception):
    """A key has been used before."""


def submit(
    service: Service,
    user: User,
    reference: str,
    files: Sequence[UploadFile],
    options: Options,
    hardware: str | None,
    *,
    against: str | None = None,
    private: bool = False,
    once: str = "",
) -> list[SubmissionRecord]:
    """From a page. `once` names one showing of its form, which queues the same thing only once."""
    order = Order(user, reference, sources_of(files), options, hardware, against, private)
    order.key = receipts.of_form(once, order.receipt()["fingerprint"])
    return place(service, order)


def place(service: Service, order: Order) -> list[SubmissionRecord]:
    try:
        return _commit(service, [order])[0]
    except _RepeatedError:
        with service.reading() as session:
            first = submissions.find_all(session, receipts.earlier(session, order.receipt()), order.user, reports=True)
            return submissions.records(first, order.user)


def place_together(service: Service, orders: list[Order]) -> Sequence[list[SubmissionRecord] | Exception]:
    """In one transaction if all go through. Otherwise one by one, so that each gets the answer it would get alone."""
    try:
        return _commit(service, orders) if len(orders) > 1 else [place(service, orders[0])]
    except Exception as error:
        if len(orders) == 1 or is_outage(error):
            raise
    outcomes: list[list[SubmissionRecord] | Exception] = []
    for order in orders:
        try:
            outcomes.append(place(service, order))
        except Exception as error:
            outcomes.append(error)
    return outcomes


def _commit(service: Service, orders: list[Order]) -> list[list[SubmissionRecord]]:
    with service.database.begin() as session:
        if not receipts.take(session, [order.receipt() for order in orders if order.key is not None]):
            raise _RepeatedError
        resolve = functools.cache(lambda title: references.resolve(session, title))
        additions = [addition for order in orders for addition in _additions(session, order, resolve)]
        made = {record.id: record for record in submissions.add_all(session, additions)}
        senders = {order.user.id: order.user for order in orders}
        for user_id, count in sorted(Counter(addition.user.id for addition in additions).items()):
            quotas.charge(session, senders[user_id], service.settings, uploads=count, jobs=count)
    for hardware in {order.hardware for order in orders}:
        service.waker.wake(hardware)
    for record in made.values():
        log.info("accepted", extra={"submission": record.id, "reference": record.reference, "user": record.user})
    return [[made[id] for id in order.ids] for order in orders]


def _additions(session: Session, order: Order, resolve: Callable[[str], ReferenceVersion]) -> list[Addition]:
    user, named, options = order.user, order.reference, order.options
    reference = references.unlisted(session, user, named) if isinstance(named, Source) else resolve(named)
    by_name = isinstance(named, str) and "@" not in named
    if order.against is not None:
        rival = submissions.find(session, order.against, user)
        theirs = {"rival": submissions.source_of(session, user, rival), "rival_entry": rival.entry}
        options = options.model_copy(update=theirs)
    return [
        Addition(id, user, reference, source, options, order.hardware, order.private, by_name, order.is_evaluation)
        for id, source in zip(order.ids, order.sources, strict=True)
    ]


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
