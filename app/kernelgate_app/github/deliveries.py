"""Deciding which run a pull request needs. It goes by GitHub's present state, so order and repeats do no harm."""

import secrets

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from kernelgate_app.gate.forge import ForgeError
from kernelgate_app.github import events, outbox, runs
from kernelgate_app.github.events import Event
from kernelgate_app.github.leases import Lease
from kernelgate_app.github.remote import PullState, Repository
from kernelgate_app.github.settings import GitHubSettings
from kernelgate_app.github.tables import Delivery, Pull, Run
from kernelgate_app.store.models import now

MOST_AT_ONCE = 1_000
_TRIES_WHILE_BEHIND = 6


def handle(lease: Lease, repository: Repository, settings: GitHubSettings) -> bool:
    """Whether there may be more."""
    with lease.database() as session:
        waiting = select(Delivery).filter_by(pull_id=lease.pull.id, handled=False).order_by(Delivery.received_at)
        told = {row.id: Event.model_validate(row.event) for row in session.scalars(waiting.limit(MOST_AT_ONCE))}
    if not told:
        return False
    state = repository.pull_state() if lease.pull.number > 0 else _group_state(lease)
    if lease.pull.failures < _TRIES_WHILE_BEHIND and any(_is_ahead(event, state) for event in told.values()):
        raise ForgeError("GitHub's API does not yet show a push that its webhook told of")
    logins = {event.login for event in told.values() if event.login}
    maintainers = {login for login in sorted(logins) if repository.may_write(login)}
    heeded = [event for event in told.values() if event.kind != "command" or event.login in maintainers]
    with lease.transaction() as session:
        _bring_in_line(session, settings, session.get_one(Pull, lease.pull.id), state, heeded)
        session.execute(update(Delivery).where(Delivery.id.in_(told)).values(handled=True))
        events.forget_old(session)
    return len(told) == MOST_AT_ONCE


def _group_state(lease: Lease) -> PullState:
    """GitHub has no route for a merge group, so its events tell. Someone with write access queued its code."""
    with lease.database() as session:
        rows = session.scalars(select(Delivery).filter_by(pull_id=lease.pull.id).order_by(Delivery.received_at))
        told = [event for row in rows if (event := Event.model_validate(row.event)).kind != "rerun"]
    last = told[-1] if told else None
    same = dict.fromkeys(("head_repository_id", "base_repository_id"), lease.pull.repository_id)
    facts = {"head_sha": last.sha if last else "", "state": "open" if last and last.kind == "queued" else "closed"}
    branches = {name: getattr(last, name, "") for name in ("base_branch", "default_branch")}
    return PullState.model_validate({"updated_at": now(), "author_association": "MEMBER", **same, **facts, **branches})


def _is_ahead(event: Event, state: PullState) -> bool:
    return event.kind == "change" and event.sha != state.head_sha and bool(event.at and event.at >= state.updated_at)


def _bring_in_line(session: Session, settings: GitHubSettings, pull: Pull, state: PullState, told: list[Event]) -> None:
    if pull.head_sha != state.head_sha or pull.head_since is None:
        pull.head_sha, pull.head_since, pull.approved_sha = state.head_sha, state.updated_at, None
    pull.head_since = max([pull.head_since, *(event.at for event in told if event.is_push and event.at)])
    about_head = [
        event for event in told if event.kind in ("command", "rerun") and state.head_sha.startswith(event.sha or "")
    ]
    if any(_approves(event, pull) for event in about_head):
        pull.approved_sha = state.head_sha

    pull.closed_at = None if state.state == "open" else pull.closed_at or now()
    last, may_run = runs.latest(session, pull.id), state.is_trusted or pull.approved_sha == state.head_sha
    is_current = (
        last is not None
        and last.state != "cancelled"
        and (last.head_sha, last.base_branch, last.check_name) == (state.head_sha, state.base_branch, state.check_name)
        and (last.may_run or not may_run)
        and not any(may_run or event.kind == "rerun" for event in about_head)
    )
    if last is not None and (state.state != "open" or not is_current):
        runs.cancel(session, settings, last)
    if state.state == "open" and not is_current:
        where = {"head_sha": state.head_sha, "base_branch": state.base_branch, "check_name": state.check_name}
        session.add(run := Run(pull_id=pull.id, key=secrets.token_hex(16), may_run=may_run, **where))
        outbox.outdate(session, run)


def _approves(event: Event, pull: Pull) -> bool:
    """The author may push between a maintainer's comment and our reading it. A short hash can be forged."""
    is_after_the_push = bool(event.at and pull.head_since and event.at > pull.head_since)
    return event.kind == "command" and (event.sha == pull.head_sha or is_after_the_push)
