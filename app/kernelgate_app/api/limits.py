"""Refusing a body that is too large, before more than the limit has been read."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_FORM_OVERHEAD_BYTES = 2**14
_OWN_LIMITS_MB = {"/github/webhook": 25}  # the most that GitHub sends


class BodyLimit:
    def __init__(self, app: ASGIApp, max_mb: int) -> None:
        self._app, self._max_mb = app, max_mb

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        declared = Headers(scope=scope).get("content-length", "")
        seen, own_mb = 0, _OWN_LIMITS_MB.get(scope["path"])
        max_mb, setting = own_mb or self._max_mb, "" if own_mb else " (KERNELGATE_MAX_UPLOAD_MB)"

        def require_within(size: int) -> None:
            if size > max_mb * 2**20 + _FORM_OVERHEAD_BYTES:
                raise HTTPException(413, f"the upload is over {max_mb} MiB{setting}")

        async def counting() -> Message:
            nonlocal seen
            require_within(int(declared) if declared.isdecimal() else 0)
            message = await receive()
            seen += len(message.get("body", b""))
            require_within(seen)
            return message

        return await self._app(scope, counting, send)
