"""Reports as one HTML file that needs no server and loads nothing."""

import base64
import hashlib

from markupsafe import Markup

from kernelgate.formats.source import Source
from kernelgate.model.report import Report
from kernelgate_app.web import rendering, reports


def render(reference: Source | None, judged: list[tuple[Report, Source | None]]) -> str:
    """A source that could not be read is None, and its lines are then left out."""
    views = [reports.view(report, source, reference, f"r{index}-") for index, (report, source) in enumerate(judged, 1)]
    style, script = _read(*rendering.STYLESHEETS), _read(rendering.SCRIPT)
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; base-uri 'none'"
    icon = base64.b64encode(_read("icon.svg").encode()).decode()
    inline = {"inline_style": Markup(style), "inline_script": Markup(script)}
    return rendering.render("standalone.html", views=views, policy=policy, icon_data=icon, **inline)


def _read(*names: str) -> str:
    return "".join((rendering.STATIC / name).read_text(encoding="utf-8") for name in names)


def _hash(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
