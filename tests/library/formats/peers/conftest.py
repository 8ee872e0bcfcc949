import json
import textwrap

import pytest

import kernelgate


@pytest.fixture
def put(tmp_path):
    """Writes text as it is, and anything else as JSON."""

    def put(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(content).lstrip("\n") if isinstance(content, str) else json.dumps(content))
        return path

    return put


@pytest.fixture
def judge():
    return lambda *paths, **options: kernelgate.verify(*paths, **{"seed": 1, "benchmark": False} | options)
