"""The few facts that the App keeps from a webhook's payload, and storing them."""

import re
from datetime import timedelta
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from kernelgate_app.github.tables import Delivery, Pull, Run
from kernelgate_app.store.database import clock, insert_if_new
from kernelgate_app.store.models import now

KEPT = timedelta(days=30)  # GitHub can repeat a delivery for up to seven
_COMMAND = re.compile(r"/kernelgate[ \t]+run(?:[ \t]+([0-9a-f]{7,64}))?", re.IGNORECASE)
_CHANGES = ("opened", "reopened", "synchronize", "closed")


class Event(BaseModel):
    kind: Literal["change", "command", "rerun", "queued", "unqueued"]  # the last two are about a merge group
    repository_id: int = Field(ge=1, lt=2**63)
    repository: str = Field(pattern=r"^[\w.-]+/[\w.-]+$", max_length=200)
    installation_id: int = Field(ge=1, lt=2**63)
    number: int | None = Field(None, gt=-(2**31), lt=2**31)  # a re-run names only a commit
    sha: str | None = Field(None, pattern="^[0-9a-f]{7,64}$")
    at: AwareDatetime | None = None  # by GitHub's clock
    is_push: bool = False
    login: str | None = None
    comment_id: int | None = None
    base_branch: str = ""
    default_branch: str = ""


def read(name: str, payload: dict[str, Any]) -> Event | None:
    """None for one that asks nothing of us. A payload of the wrong shape raises."""
    action = payload.get("action")
    if name == "pull_request" and (action in _CHANGES or (action == "edited" and "base" in payload.get("changes", {}))):
        pull = payload["pull_request"]
        facts = {"kind": "change", "number": pull["number"], "sha": pull["head"]["sha"], "at": pull["updated_at"]}
        facts["is_push"] = action == "synchronize"
    elif name == "issue_comment" and action == "created" and payload["issue"].get("pull_request"):
        comment = payload["comment"]
        if not (command := _COMMAND.fullmatch(comment["body"].strip().partition("\n")[0].strip())):
            return None
        facts = {"kind": "command", "number": payload["issue"]["number"], "sha": command[1] and command[1].lower()}
        facts |= {"at": comment["created_at"], "login": comment["user"]["login"], "comment_id": comment["id"]}
    elif name == "merge_group" and action in ("checks_requested", "destroyed"):
        group = payload["merge_group"]
        facts = {"kind": "unqueued" if action == "destroyed" else "queued", "sha": group["head_sha"]}
        facts |= {
            "number": -1 - int(group["head_sha"][:7], 16),
            "default_branch": payload["repository"]["default_branch"],
        }
        facts["base_branch"] = group["base_ref"].removeprefix("refs/heads/")
    elif name in ("check_run", "check_suite") and action == "rerequested":
        facts = {"kind": "rerun", "sha": payload[name]["head_sha"]}  # for a fork, its `pull_requests` is empty
    else:
        return None
    repository = {"repository_id": payload["repository"]["id"], "repository": payload["repository"]["full_name"]}
    return Event.model_validate(facts | repository | {"installation_id": payload["installation"]["id"]})


def store(session: Session, delivery_id: str, event: Event) -> bool:
    """False if it is a repeat, or about no pull request."""
    where = {"repository": event.repository, "installation_id": event.installation_id}
    pulls = select(Pull.id).where(Pull.repository_id == event.repository_id).order_by(Pull.id)
    if event.number is None:
        pulls = pulls.where(Pull.id.in_(select(Run.pull_id).where(Run.head_sha == event.sha)))
    else:
        insert_if_new(session, Pull, repository_id=event.repository_id, number=event.number, **where)
        pulls = pulls.where(Pull.number == event.number)
    # The signature does not cover the delivery's id, so a command goes by its comment's.
    name = f"comment {event.comment_id}" if event.kind == "command" else delivery_id
    is_new = False
    for pull_id in session.scalars(pulls).all():
        document = event.model_dump(mode="json")
        if insert_if_new(session, Delivery, id=f"{pull_id} {name}", pull_id=pull_id, event=document):
            session.execute(update(Pull).where(Pull.id == pull_id).values(due_at=clock(session), **where))
            is_new = True
    return is_new


def forget_old(session: Session) -> None:
    session.execute(delete(Delivery).where(Delivery.handled, Delivery.received_at < now() - KEPT))
