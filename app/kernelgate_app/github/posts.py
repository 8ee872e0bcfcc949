"""What the check run and the comment say about a run."""

from sqlalchemy.orm import Session

from kernelgate_app.gate import markdown, wording
from kernelgate_app.gate.forge import Json
from kernelgate_app.gate.results import Summary
from kernelgate_app.github import leases, outbox
from kernelgate_app.github.settings import GitHubSettings
from kernelgate_app.github.tables import Pull, Run
from kernelgate_app.store.models import now

MOST_ANNOTATIONS = 500
PROGRESS_EVERY_S = 30.0


def report_url(settings: GitHubSettings, run: Run, index: int | None = None) -> str:
    return f"{settings.public_url.rstrip('/')}/github/reports/{run.key}" + ("" if index is None else f"/{index}")


def show(session: Session, settings: GitHubSettings, run: Run, outcome: Summary, *, is_progress: bool = False) -> None:
    """Keep the outcome, and put what it means in the outbox. Progress waits a while, for more to join it."""
    run.outcome = outcome.model_dump(mode="json")
    headline, remark, conclusion = outcome.headline, "", None
    if run.state == "waiting":
        headline, conclusion = "waiting for a maintainer", "action_required"
        remark = (
            "Code from a fork or a first-time author runs only when someone with write access has read it and "
            f"commented as follows. That holds for this commit only.\n\n```text\n/kernelgate run {run.head_sha}\n```"
        )
    elif run.state == "cancelled":
        headline, conclusion = "cancelled", "cancelled"
        outcome = outcome.model_copy(update={"results": [result for result in outcome.results if result.report]})
    elif run.state == "done":
        # Never `neutral` or `skipped`: a required check takes those for success.
        conclusion = "success" if outcome.state == "passed" else "failure"
        remark = "To try again, comment `/kernelgate run`." if outcome.state in ("error", "inconclusive") else ""
    text = markdown.render(outcome, headline=headline, remark=remark)
    document: Json = {
        "name": run.check_name,
        "head_sha": run.head_sha,
        "external_id": run.key,
        "details_url": report_url(settings, run),
        "status": "in_progress" if conclusion is None else "completed",
        "output": {"title": headline, "summary": text},
        "annotations": _annotations(outcome) if run.state == "done" else [],
    }
    if conclusion is not None:
        document |= {"conclusion": conclusion, "completed_at": f"{now():%Y-%m-%dT%H:%M:%SZ}"}
    at = leases.time_of(session) + PROGRESS_EVERY_S if is_progress else 0
    is_news = run.state != "cancelled"
    outbox.put(session, run.pull_id, run.key, document, at, may_create=is_news and outcome.selection.is_configured)
    is_wanted = outcome.is_worth_a_comment or run.state == "waiting"
    if session.get_one(Pull, run.pull_id).number > 0:
        outbox.put(session, run.pull_id, outbox.COMMENT, {"text": text}, at, may_create=is_news and is_wanted)


def _annotations(outcome: Summary) -> list[Json]:
    return [
        {
            "path": note.spot.path,
            "start_line": note.spot.line,
            "end_line": note.spot.line,
            "annotation_level": note.level,
            "title": note.title,
            "message": note.message,
        }
        for note in wording.annotations(outcome)[:MOST_ANNOTATIONS]
    ]
