"""Schemathesis, from the OpenAPI document, against a server of the test's own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.desk import code, open_desk

# Half of the values are real, so that requests get past the 404s.
CONFIG = """
[dictionaries.names]
values = ["known", "known@1", "other"]
[dictionaries.ids]
values = {ids}
[dictionaries.runs]
values = {runs}
[dictionaries.problems]
values = ["p"]
[parameters]
"path.run_id" = {{ dictionary = "runs", probability = 0.5 }}
"body.kernels[*].problem" = {{ dictionary = "problems", probability = 0.9 }}
"body.problems[*].reference" = {{ dictionary = "names", probability = 0.9 }}
"body.hardware" = {{ dictionary = "names", probability = 0.5 }}
"path.name" = {{ dictionary = "names", probability = 0.5 }}
"query.reference" = {{ dictionary = "names", probability = 0.5 }}
"body.reference" = {{ dictionary = "names", probability = 0.5 }}
"path.submission_id" = {{ dictionary = "ids", probability = 0.5 }}
"""


@pytest.mark.slow
def test_no_generated_request_gets_a_server_error(tmp_path, monkeypatch, postgres_url):
    """On PostgreSQL, which refuses more values than SQLite does."""
    for module in ("waiting", "references"):  # no worker ends what a request would wait for
        monkeypatch.setattr(f"kernelgate_app.api.{module}.LONGEST_WAIT_S", 0.01)
    with open_desk(tmp_path, database_url=postgres_url) as desk:
        desk.admin.register("known", code())
        ids = [desk.judged(desk.user("other"), "known", verdict, (2, 1, 3)) for verdict in ("passed", "failed")]
        desk.admin.register("known", code("x = 2"))
        ids.append(desk.admin.submit("known", code()).id)
        _, run = desk.suite_and_run(desk.user("other"), "known")
        (tmp_path / "schemathesis.toml").write_text(CONFIG.format(ids=ids, runs=[run["id"]]))
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{desk.url}/openapi.json", "--no-color"]
        command += ["--header", f"Authorization: {desk.http.headers['authorization']}", "--seed", "1"]
        command += ["--checks", "not_a_server_error,response_schema_conformance", "--max-examples", "40"]
        command += ["--phases", "coverage,fuzzing", "--generation-database", "none"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
        print(done.stdout)
        assert done.returncode == 0, done.stderr
        assert len(list(desk.admin.submissions())) > len(ids)  # some requests went the whole way
