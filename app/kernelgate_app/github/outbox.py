"""Posts are written in the transaction that decides them, and sent afterwards, oldest first, until GitHub has them."""

import logging
from collections.abc import Sequence

from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session

from kernelgate_app.gate.forge import Comment, ForgeError, Json
from kernelgate_app.github import leases
from kernelgate_app.github.leases import Lease, LeaseLostError
from kernelgate_app.github.remote import Repository
from kernelgate_app.github.tables import Post, Run

COMMENT = "comment"
MARKER = "<!-- kernelgate app -->"
ANNOTATIONS_PER_REQUEST = 50
CONFIRM_AFTER_S = 120.0

log = logging.getLogger(__name__)


def put(
    session: Session, pull_id: int, subject: str, document: Json, at: float = 0, *, may_create: bool = True
) -> None:
    post = session.scalar(select(Post).filter_by(pull_id=pull_id, subject=subject))
    if post is None and may_create:
        session.add(Post(pull_id=pull_id, subject=subject, document=document, may_create=True, send_at=at))
    elif post is not None and (post.document, post.may_create) != (document, may_create):
        post.document, post.may_create, post.failures = document, may_create, 0
        post.send_at = at if post.send_at is None else min(at, post.send_at)


def outdate(session: Session, run: Run) -> None:
    """GitHub goes by a commit's newest check run, so an earlier run that it has not heard of must stay unheard of."""
    earlier = select(Run.key).filter_by(pull_id=run.pull_id, head_sha=run.head_sha, check_name=run.check_name)
    posts = update(Post).where(Post.pull_id == run.pull_id, Post.subject.in_(earlier.where(Run.key != run.key)))
    session.execute(posts.values(may_create=False))


def _unsent(session: Session, pull_id: int) -> Sequence[Post]:
    is_unsent = or_(Post.send_at.is_not(None), Post.confirm_at.is_not(None))
    posts = select(Post).where(Post.pull_id == pull_id, is_unsent)
    return session.scalars(posts.order_by(Post.subject == COMMENT, Post.id)).all()  # check runs are what gates


def _due_at(post: Post) -> float:
    return post.send_at if post.send_at is not None else post.confirm_at or 0


def send_due(lease: Lease, repository: Repository, first_retry_s: float) -> float | None:
    """The seconds until more is due. A passing failure raises, and so holds back the posts behind it."""
    with lease.database() as session:
        now, posts = leases.time_of(session), _unsent(session, lease.pull.id)
    for post in (post for post in posts if _due_at(post) <= now):
        try:
            _send(lease, repository, post, first_retry_s)
        except LeaseLostError:
            # We may have written after the new holder did. It is to write again.
            with lease.database.begin() as session:
                leases.wake(session, post.pull_id)
                again_at = leases.time_of(session) + first_retry_s
                session.execute(update(Post).where(Post.id == post.id).values(confirm_at=again_at))
            raise
    with lease.database() as session:
        times = [_due_at(post) for post in _unsent(session, lease.pull.id)]
        return max(0.0, min(times) - leases.time_of(session)) if times else None


def _send(lease: Lease, repository: Repository, post: Post, first_retry_s: float) -> None:
    with lease.database() as session:
        began = leases.time_of(session)
    try:
        remote_id = (_send_comment if post.subject == COMMENT else _send_check_run)(repository, post)
    except ForgeError as error:
        with lease.transaction() as session:
            row, now = session.get_one(Post, post.id), leases.time_of(session)
            row.error = str(error)
            if not error.is_passing:  # such as a permission that the App lacks, and may yet be given
                row.failures += 1
                again_s = leases.backoff_s(row.failures, first_retry_s)
                row.send_at, row.confirm_at = (now + again_s, row.confirm_at) if again_s else (None, None)
            elif error.pause_s is None:
                row.send_at, row.confirm_at = 0, now + CONFIRM_AFTER_S
        if error.is_passing:
            raise
        log.warning("%s#%s: %s", lease.pull.repository, lease.pull.number, error)
        return
    with lease.transaction() as session:
        row = session.get_one(Post, post.id)
        row.send_at, row.remote_id, row.failures, row.error = None, remote_id, 0, None
        if row.confirm_at is not None and row.confirm_at <= began:
            row.confirm_at = None


def _send_comment(repository: Repository, post: Post) -> int | None:
    def is_ours(comment: Json) -> bool:
        by_a_bot = (comment.get("user") or {}).get("type") == "Bot"  # a person can write through an App too
        return by_a_bot and (comment.get("performed_via_github_app") or {}).get("id") == repository.app_id

    issues = f"{repository.path}/issues"
    comment = Comment(repository, f"{issues}/{repository.number}/comments", f"{issues}/comments", MARKER, is_ours)
    return comment.publish(post.document["text"], create=post.may_create, known=post.remote_id)


def _send_check_run(repository: Repository, post: Post) -> int | None:
    """GitHub adds each request's annotations to those that it has, so only the ones that it lacks are sent."""
    document, runs = dict(post.document), f"{repository.path}/check-runs"
    head_sha, annotations = document.pop("head_sha"), document.pop("annotations")

    def from_annotation(start: int) -> Json:
        batch = annotations[start : start + ANNOTATIONS_PER_REQUEST]
        return document | {"output": document["output"] | ({"annotations": batch} if batch else {})}

    query = {"check_name": document["name"], "app_id": repository.app_id, "filter": "all"}
    listed = repository.pages(f"{repository.path}/commits/{head_sha}/check-runs", under="check_runs", **query)
    found = [run for run in listed if run["external_id"] == post.subject]
    if not found and post.remote_id is not None:
        found = [repository.json("GET", f"{runs}/{post.remote_id}")]
    counts = {run["id"]: run["output"]["annotations_count"] for run in found}
    if not counts and post.may_create:
        made = repository.json("POST", runs, json=from_annotation(0) | {"head_sha": head_sha})["id"]
        if len(annotations) <= ANNOTATIONS_PER_REQUEST:
            return int(made)
        counts = {made: ANNOTATIONS_PER_REQUEST}
    for run_id, count in counts.items():  # more than one only if a request in doubt landed late
        for start in range(count, max(len(annotations), count + 1), ANNOTATIONS_PER_REQUEST):
            repository.send("PATCH", f"{runs}/{run_id}", json=from_annotation(start))
    return min(counts, default=None)
