"""A chat-completions endpoint on loopback that follows a script, and a small step to ask it about."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG, DRIP, DROP = "never answer", "send blanks for ever", "close the connection"

SQUARES = """
def reference(x):
    return (x * x).sum()

def make_inputs(n):
    return (torch.randn(n, requires_grad=True),)

DOMAIN = {"n": range(1, 20)}
"""


@dataclass
class Answer:
    status: int
    body: dict | str
    headers: dict = field(default_factory=dict)


def says(content, finish_reason="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return Answer(200, {"object": "chat.completion", "choices": [choice]})


def writes(code):
    return says(f"Here it is.\n\n```python\n{code}```\nIt should be quick.")


def refuses(status, message="no", headers=None, **fields):
    return Answer(status, {"error": {"message": message, **fields}}, headers or {})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        chat = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = chat.script.pop(0) if chat.script else refuses(410, "the script has ended")
        chat.requests.append({"path": self.path, "authorization": self.headers["Authorization"], **body})
        with contextlib.suppress(ConnectionError):
            if answer == HANG:
                chat.closing.wait()
            elif answer == DRIP:
                self._begin(200, {})
                while not chat.closing.wait(0.02):
                    self.wfile.write(b" ")
            elif answer != DROP:
                self._begin(answer.status, answer.headers)
                self.wfile.write((answer.body if isinstance(answer.body, str) else json.dumps(answer.body)).encode())

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Chat(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.requests, self.closing = [], [], threading.Event()

    @property
    def prompts(self):
        return [request["messages"][-1]["content"] for request in self.requests]


@contextlib.contextmanager
def chatting():
    with Chat() as chat:
        threading.Thread(target=chat.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield chat
        finally:
            chat.closing.set()
            chat.shutdown()
