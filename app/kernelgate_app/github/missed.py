"""Asking GitHub to deliver again the webhooks that no server took. It never does so by itself."""

import logging
from datetime import datetime, timedelta

from kernelgate_app.github.remote import App
from kernelgate_app.store.models import now

KEPT_BY_GITHUB = timedelta(days=3)
MOST_REDELIVERED = 500
_EVENTS = ("pull_request", "issue_comment", "check_run", "check_suite", "merge_group")

log = logging.getLogger(__name__)


def ask_again(app: App) -> None:
    api, attempts = app.as_itself(), dict[str, list[dict[str, int]]]()
    for delivery in api.pages("/app/hook/deliveries"):  # newest first
        if datetime.fromisoformat(delivery["delivered_at"]) < now() - KEPT_BY_GITHUB:
            break
        if delivery["event"] in _EVENTS:
            attempts.setdefault(delivery["guid"], []).append(delivery)
    # Any other answer came from a server, and would come again.
    missed = [each[0] for each in attempts.values() if not any(200 <= one["status_code"] < 500 for one in each)]
    for delivery in reversed(missed[:MOST_REDELIVERED]):
        api.send("POST", f"/app/hook/deliveries/{delivery['id']}/attempts")
    if missed:
        log.info("asked GitHub again for %d missed webhooks", min(len(missed), MOST_REDELIVERED))
