"""Suites: named lists of reference versions. A version is never changed: other problems make the next one."""

import difflib
import hashlib
import json
import re
from collections import Counter
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, StringConstraints
from sqlalchemy import func, insert, select, tuple_
from sqlalchemy.orm import Session

from kernelgate.formats.sizing import SIZING_FILE
from kernelgate.formats.source import MAX_NAME_CHARS
from kernelgate.model.records import MOST_PROBLEMS, NAME_PATTERN, NAME_RULE, ProblemRecord, SuiteRecord
from kernelgate.suites.folders import shown
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import references, sources, users
from kernelgate_app.store.database import insert_if_new
from kernelgate_app.store.models import ReferenceVersion, Suite, SuiteProblem, User

MOST_LISTED, MOST_VERSIONS = 10_000, 20

Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME_CHARS), AfterValidator(shown)]


class ListedProblem(BaseModel):
    name: Name
    alias: Name | None = Field(None, description="The name by which a peer's solutions know it")
    reference: str = Field(description="`name` or `name@version`")


class SuiteRequest(BaseModel):
    name: str
    problems: list[ListedProblem] = Field(min_length=1, max_length=MOST_PROBLEMS)


def register(session: Session, user: User, request: SuiteRequest) -> tuple[Suite, bool]:
    """The version that holds these problems, and whether it is new."""
    users.require_role(user, "maintainer", "registering a suite")
    if not re.fullmatch(NAME_PATTERN, name := request.name):
        raise RefusedError(422, f"a suite's name is {NAME_RULE}")
    if twice := [name for name, count in Counter(each.name for each in request.problems).items() if count > 1]:
        raise RefusedError(422, f"several problems are named {twice[0]}")
    listed = [(problem, references.resolve(session, problem.reference)) for problem in request.problems]
    digest = fingerprint([[problem.name, problem.alias, reference.digest] for problem, reference in listed])
    while True:
        latest = next(iter(versions(session, name)), None)
        if latest is not None and latest.digest == digest:
            return latest, False
        version = latest.version + 1 if latest else 1
        adjusted = sum(SIZING_FILE in sources.load(session, row.digest, row.title).files for _, row in listed)
        counts = {"size": len(listed), "adjusted": adjusted}
        if insert_if_new(session, Suite, name=name, version=version, digest=digest, user_id=user.id, **counts):
            break
    suite = resolve(session, f"{name}@{version}")
    rows = [
        {"suite_id": suite.id, "place": place, "name": problem.name, "alias": problem.alias, "reference_id": row.id}
        for place, (problem, row) in enumerate(listed)
    ]
    session.connection().execute(insert(SuiteProblem), rows)
    return suite, True


def fingerprint(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def versions(session: Session, name: str) -> list[Suite]:
    """The newest few, newest first."""
    return list(session.scalars(select(Suite).filter_by(name=name).order_by(Suite.version.desc()).limit(MOST_VERSIONS)))


def resolve(session: Session, title: str) -> Suite:
    """`title` is `name` or `name@version`."""
    if not (parts := re.fullmatch(references.TITLE_PATTERN, title)):
        raise RefusedError(404, f"{title[:80]!r} is not a suite's name or name@version")
    if not (newest := versions(session, parts[1])):
        close = difflib.get_close_matches(parts[1], [suite.name for suite in latest_versions(session)], 1)
        hint = f"did you mean {close[0]}?" if close else "`kernelgate suite register` adds one"
        raise RefusedError(404, f"no suite is named {parts[1]}; {hint}")
    found = session.scalar(select(Suite).filter_by(name=parts[1], version=int(parts[2]))) if parts[2] else newest[0]
    if found is None:
        raise RefusedError(404, f"{parts[1]} has no version {parts[2]}; its latest is {newest[0].version}")
    return found


def latest_versions(session: Session) -> list[Suite]:
    newest = select(Suite.name, func.max(Suite.version)).group_by(Suite.name)
    rows = select(Suite).where(tuple_(Suite.name, Suite.version).in_(newest))
    return list(session.scalars(rows.order_by(Suite.name).limit(MOST_LISTED)))


def problems_of(session: Session, suite: Suite) -> list[SuiteProblem]:
    return list(session.scalars(select(SuiteProblem).filter_by(suite_id=suite.id).order_by(SuiteProblem.place)))


def holding(session: Session, reference: ReferenceVersion) -> Suite | None:
    """The newest suite that has this reference version as a problem."""
    rows = select(Suite).join(SuiteProblem).where(SuiteProblem.reference_id == reference.id)
    return session.scalar(rows.order_by(Suite.id.desc()).limit(1))


def own_references(session: Session) -> set[str]:
    """The names that were made for suites' problems."""
    pairs = select(Suite.name, ReferenceVersion.name).join_from(Suite, SuiteProblem).join(ReferenceVersion).distinct()
    return {name for suite, name in session.execute(pairs) if name.startswith(f"{suite}.")}


def summary(suite: Suite) -> SuiteRecord:
    return SuiteRecord.model_validate(suite, from_attributes=True)


def record(session: Session, suite: Suite, viewer: User | None) -> SuiteRecord:
    problems = [
        ProblemRecord(
            name=problem.name,
            alias=problem.alias,
            reference=problem.reference.title,
            screening=references.record(problem.reference, anonymous=viewer is None).screening,
        )
        for problem in problems_of(session, suite)
    ]
    return summary(suite).model_copy(update={"problems": problems})
