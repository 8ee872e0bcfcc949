"""Running blocking work beside the MCP protocol's loop."""

import itertools
import threading
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import anyio.to_thread

from kernelgate.model.report import Progress

_LOOK_S = 0.25
_HEARTBEAT_S = 5.0  # clients give up on a call that stays silent

Result = TypeVar("Result")
OnProgress = Callable[[Progress], None]
Notify = Callable[[float, float | None, str], Awaitable[None]]


class _Abandoned(BaseException):
    """Unwinds work that nobody waits for, as Ctrl-C would."""


async def in_thread(work: Callable[[OnProgress], Result], notify: Notify) -> Result:
    """Run `work`, passing on its progress. If the caller is cancelled, `work` ends at its next step."""
    latest = Progress(stage="waiting")
    abandoned = threading.Event()

    def on_progress(progress: Progress) -> None:
        nonlocal latest
        if abandoned.is_set():
            raise _Abandoned
        latest = progress

    async def relay() -> None:
        # The protocol wants a number that only grows, and each stage counts from zero: so count the notices.
        for count in itertools.count(1):
            told, quiet_until = latest, time.monotonic() + _HEARTBEAT_S
            await notify(count, None, f"{told.stage} {told.done}/{told.total}" if told.total else told.stage)
            while latest == told and time.monotonic() < quiet_until:
                await anyio.sleep(_LOOK_S)

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(relay)
            result = await anyio.to_thread.run_sync(work, on_progress, abandon_on_cancel=True)
            group.cancel_scope.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        abandoned.set()
    return result
