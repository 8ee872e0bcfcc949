"""Each kind of extension has one place."""

import contextlib
import re

import pytest

from kernelgate import backends
from kernelgate.formats import catalog
from tests.support.snippets import ROOT

SOURCES = [
    path
    for top in ("kernelgate", "app", "worker")
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".py", ".html")
]


@pytest.mark.parametrize(
    ("pattern", "homes"),
    [
        ("|".join(name for each in catalog.PEERS for name in each.names), ["kernelgate/formats/"]),
        (r"torch\.cuda\.\w+\(", ["kernelgate/devices/"]),
        (r"\.run = ", ["kernelgate/backends/triton/launches.py", "kernelgate/formats/peers/definitions.py"]),
        (r"(?<!class )\bReport\(", ["kernelgate/judge/results.py", "app/kernelgate_app/store/privacy.py"]),
        ("decode_source", ["kernelgate/formats/source.py"]),
    ],
    ids=["peers' names", "questions to CUDA", "Triton's launchers", "making a report", "source as text"],
)
def test_only_its_home_does_it(pattern, homes):
    found = [str(path.relative_to(ROOT)) for path in SOURCES if re.search(pattern, path.read_text())]
    assert found and [path for path in found if not path.startswith(tuple(homes))] == []


def test_a_new_language_is_one_new_package(tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy" / "__init__.py").write_text(
        "class Toy:\n    def surround(self, patches, around):\n        around('toy')\nBACKEND = Toy()\n"
    )
    monkeypatch.setattr(backends, "__path__", [*backends.__path__, str(tmp_path)])
    seen = []
    with contextlib.ExitStack() as cleanup:
        backends.every.cache_clear()
        cleanup.callback(backends.every.cache_clear)
        cleanup.enter_context(backends.surrounded(seen.append))
    assert seen == ["toy"]
