"""The templates, and the styles and script that go with them. Jinja escapes every value."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import jinja2

from kernelgate.formats import catalog
from kernelgate.render import text
from kernelgate.suites import scores
from kernelgate_app.web import phrases

STATIC = Path(__file__).parent / "static"
STYLESHEETS = ("base.css", "parts.css", "code.css", "charts.css", "layouts.css")
SCRIPT = "dashboard.js"


@functools.cache
def asset(name: str) -> str:
    """The address changes with the content, so that no browser keeps an old copy after an upgrade."""
    return f"/static/{name}?v={hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:10]}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("kernelgate_app.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(text=text, peers=catalog.PEERS)
_templates.globals.update(say=phrases, scores=scores, asset=asset, stylesheets=STYLESHEETS, script=SCRIPT)


def render(template: str, /, **values: Any) -> str:
    return _templates.get_template(template).render(**values)
