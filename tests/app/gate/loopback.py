"""What the stand-ins for GitHub and GitLab share: a server on loopback, pages, and faults on request."""

import contextlib
import json
import re
import threading
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit


@dataclass
class Reply(Exception):
    status: int
    document: object = None
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    body: object

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")


class Forge:
    """`violations` lists what a careful client never does. Leaving the context asserts that there were none."""

    routes = ()

    def __init__(self):
        self.requests, self.violations, self.held, self._faults = [], [], [], []
        self._lock = threading.RLock()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self))
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/v3"  # with a path, as an enterprise server has
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert self.violations == []

    def fail(self, pattern, status=502, *, when="before", headers=None, message="failed", times=1, meanwhile=None):
        """For the next requests that match "METHOD path". The request is carried out `before` never, `after` at once,
        or `late` on `land_late`. A status of None drops the connection, and 200 only calls `meanwhile`."""
        self._faults += [(pattern, when, Reply(status, {"message": message}, headers or {}), meanwhile)] * times

    def mend(self):
        self._faults.clear()

    def land_late(self):
        while self.held:
            self._route(self.held.pop(0))

    def sent(self, pattern):
        return [request for request in self.requests if re.search(pattern, f"{request.method} {request.path}")]

    def violate(self, what, status=422):
        self.violations.append(what)
        raise Reply(status, {"message": what})

    def page(self, request, items):
        size, number = min(int(request.query.get("per_page", 20)), 100), int(request.query.get("page", 1))
        following = f"{self.url}{request.path}?{urlencode(request.query | {'page': number + 1})}"
        headers = {"Link": f'<{following}>; rel="next"'} if len(items) > number * size else {}
        return items[(number - 1) * size : number * size], headers

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            fault = next((f for f in self._faults if re.search(f[0], f"{request.method} {request.path}")), None)
            if fault is None:
                return self._route(request)
            self._faults.remove(fault)
        _, when, reply, meanwhile = fault
        if meanwhile:
            meanwhile()
        if when == "late":
            self.held.append(request)
        elif when == "after" or reply.status == 200:
            done = self._route(request)
        return done if reply.status == 200 else reply

    def admit(self, request):
        raise NotImplementedError

    def _route(self, request):
        try:
            for pattern, name in self.routes:
                if found := re.fullmatch(pattern, f"{request.method} {request.path}"):
                    with self._lock:
                        self.admit(request)
                        result = getattr(self, name)(request, *found.groups())
                    return result if isinstance(result, Reply) else Reply(200, result)
            self.violate(f"there is no {request.method} {request.path}", 404)
        except Reply as reply:
            return reply
        except Exception:
            self.violations.append(traceback.format_exc())
            return Reply(500, {})


def _handler(forge):
    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, data = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path, query = unquote(url.path).removeprefix("/api/v3"), dict(parse_qsl(url.query))
            reply = forge.answer(Request(self.command, path, query, self.headers, json.loads(data) if data else None))
            if reply.status is None:
                return
            data = b"" if reply.status == 204 else json.dumps(reply.document).encode()
            with contextlib.suppress(OSError):  # a test has killed the client
                self.send_response(reply.status)
                for name, value in (reply.headers | {"Content-Length": len(data)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data)

        do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = respond

        def log_message(self, *_):
            pass

    return Handler
