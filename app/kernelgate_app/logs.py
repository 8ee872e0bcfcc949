"""One line for each event, as text or as JSON, with the submission's id wherever there is one."""

import json
import logging
from datetime import UTC, datetime

from kernelgate.model.text import printable
from kernelgate_app.config import ServiceSettings

_FIELDS = "submission", "reference", "user", "hardware", "attempt", "verdict", "duration_s"


class _Formatter(logging.Formatter):
    def __init__(self, role: str, as_json: bool) -> None:
        super().__init__()
        self._role, self._as_json = role, as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        fields = {name: value for name in _FIELDS if (value := getattr(record, name, None)) is not None}
        trace = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            head = {"time": time.isoformat(), "level": record.levelname.lower(), "role": self._role}
            return json.dumps(head | {"message": record.getMessage()} | fields | trace)
        words = [f"{time.astimezone():%H:%M:%S} {self._role}:", record.getMessage()]
        words += [f"{name}={value}" for name, value in fields.items()]
        return "\n".join([str(printable(" ".join(words))).replace("\n", " "), *trace.values()])


def configure(settings: ServiceSettings, role: str) -> None:
    """To standard error. Other libraries are heard from warnings up."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(role, settings.log_format == "json"))
    logging.basicConfig(handlers=[handler], force=True)
    for name in ("kernelgate_app", "kernelgate_worker"):
        logging.getLogger(name).setLevel(logging.INFO)
