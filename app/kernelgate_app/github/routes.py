"""The webhook, and the reports that comments link to. Neither takes a token."""

import hashlib
import hmac
import json
import logging
import re
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse
from sqlalchemy import select

from kernelgate_app.errors import RefusedError
from kernelgate_app.gate import wording
from kernelgate_app.gate.results import Summary
from kernelgate_app.github import events
from kernelgate_app.github.bot import Bot
from kernelgate_app.github.tables import Pull, Run
from kernelgate_app.store.models import now

LINKS_LAST = timedelta(days=30)
# The link is the secret, and uploaded code wrote part of the text.
_REPORT_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Robots-Tag": "noindex",
}

log = logging.getLogger(__name__)
router = APIRouter(prefix="/github", include_in_schema=False)


async def _bot(request: Request) -> Bot:
    bot: Bot | None = request.app.state.github
    if bot is None:
        raise RefusedError(404, "this server has no GitHub App; KERNELGATE_GITHUB_APP_ID and others set one up")
    return bot


TheBot = Annotated[Bot, Depends(_bot)]


@router.post("/webhook")
async def receive(bot: TheBot, request: Request) -> JSONResponse:
    """Answers once the delivery is stored, and asks GitHub nothing."""
    if not (signature := request.headers.get("x-hub-signature-256")):
        raise RefusedError(401, "X-Hub-Signature-256 is missing; give the App's webhook a secret")
    names = request.headers.get("x-github-event", ""), request.headers.get("x-github-delivery", "")
    is_stored, answer = await run_in_threadpool(_take, bot, await request.body(), signature, *names)
    return JSONResponse({"status": answer}, 202 if is_stored else 200)


def _take(bot: Bot, body: bytes, signature: str, name: str, delivery_id: str) -> tuple[bool, str]:
    digest = hmac.new(bot.settings.webhook_secret.get_secret_value().encode(), body, hashlib.sha256).hexdigest()
    if not hmac.compare_digest(f"sha256={digest}".encode(), signature.encode()):
        raise RefusedError(401, "the signature does not match KERNELGATE_GITHUB_WEBHOOK_SECRET")
    if not re.fullmatch(r"[A-Za-z0-9-]{1,64}", delivery_id):
        raise RefusedError(400, "X-GitHub-Delivery is missing, or is not an id")
    try:
        event = events.read(name, json.loads(body))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise RefusedError(400, f"the body is not the JSON of a GitHub App's event: {error!r:.200}") from None
    if event is None:
        return False, "ignored: it asks for nothing"
    if not bot.settings.allows(event.repository):
        log.warning("%s is not in KERNELGATE_GITHUB_REPOSITORIES, so its event is ignored", event.repository)
        return False, "ignored: the repository is not in KERNELGATE_GITHUB_REPOSITORIES"
    with bot.database.begin() as session:
        is_new = events.store(session, delivery_id, event)
    bot.nudge()
    return is_new, "stored" if is_new else "ignored: nothing new"


@router.get("/reports/{key}")
@router.get("/reports/{key}/{index}")
def report(bot: TheBot, key: str, index: int | None = None) -> PlainTextResponse:
    """For whoever can read an open pull request, and so has the link. It has no log, which could quote the source."""
    in_force = Pull.closed_at.is_(None), Run.created_at > now() - LINKS_LAST
    with bot.database() as session:
        stored = (
            session.scalar(select(Run.outcome).filter_by(key=key).join(Pull).where(*in_force))
            if re.fullmatch("[0-9a-f]{32}", key)
            else None
        )
    outcome = Summary.model_validate(stored) if stored else None
    if outcome is None or (index is not None and not 0 <= index < len(outcome.results)):
        raise RefusedError(404, "there is no such report, or its link has ended")
    parts = [f"kernelgate at {outcome.head}: {outcome.headline}", *outcome.selection.problems, outcome.fault]
    for result in outcome.results if index is None else [outcome.results[index]]:
        parts.append(wording.describe(outcome, result))
    return PlainTextResponse("\n\n".join(filter(None, parts)) + "\n", headers=_REPORT_HEADERS)
