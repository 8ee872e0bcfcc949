import sqlite3

import pytest

from kernelgate import Client, ServiceError
from tests.support.servers import TOKEN
from tests.support.snippets import DOUBLE, RIGHT, WRONG

pytestmark = pytest.mark.xdist_group("service")


def upload(service, route, content, filename="k.py", **fields):
    return service.http.post(f"/api/v1/{route}", data=fields, files={"file": (filename, content)})


def assert_problem(response, status, words):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    assert words in response.json()["detail"]


@pytest.mark.slow
def test_the_contract_from_upload_to_leaderboard(service):
    registered = upload(service, "references", "import torch\n" + DOUBLE, name="contract")
    assert (registered.status_code, registered.json()["name"], registered.json()["version"]) == (201, "contract", 1)
    slow = "import time\ndef kernel(x):\n    time.sleep(0.002)\n    return x * 2"
    uploads = {
        "untimed": (RIGHT, {"benchmark": "false"}),
        "slow": (slow, {}),
        "wrong": (WRONG, {}),
        "quick": (RIGHT, {}),
    }
    ids = {}
    for name, (content, fields) in uploads.items():
        accepted = upload(service, "submissions", content, reference="contract", **fields)
        assert (accepted.status_code, accepted.json()["status"]) == (202, "queued")
        ids[name] = accepted.json()["id"]
    ended = {name: service.http.get(f"/api/v1/submissions/{id}?wait=100").json() for name, id in ids.items()}
    assert {record["status"] for record in ended.values()} == {"done"}
    wrong = ended["wrong"]["report"]
    assert (wrong["verdict"], wrong["findings"][0]["kind"], wrong["speedup"]) == ("failed", "wrong_value", None)
    assert wrong["equivalence"] == {"numeric": "differs", "bitwise": "differs", "structural": "not_checked"}

    board = service.http.get("/api/v1/references/contract/leaderboard?every=true").json()
    places = [(entry["submission_id"], entry["rank"]) for entry in board["entries"]]
    assert places == [(ids["quick"], 1), (ids["slow"], 2), (ids["untimed"], None)]
    assert board["entries"][0]["speedup"] == ended["quick"]["report"]["speedup"]
    assert [entry.submission_id for entry in service.client.leaderboard("contract").entries] == [
        ids["quick"],
        ids["untimed"],
    ]
    assert service.client.leaderboard("contract", hardware="another-device").entries == []


def test_versions_never_change_and_have_their_own_leaderboards(service, write):
    first, second = write("first.py", DOUBLE), write("second.py", DOUBLE.replace("* 2", "* 3"))
    assert service.client.register("versions", first).version == 1
    same = upload(service, "references", first.read_text().replace("\n", "\r\n"), "renamed.py", name="versions")
    assert (same.status_code, same.json()["version"]) == (200, 1)
    assert service.client.register("versions", second).version == 2
    right = write("right.py", RIGHT)
    old, new = (service.judge(name, right, benchmark=False) for name in ("versions@1", "versions"))
    assert (old.report.verdict, new.report.verdict, new.reference) == ("passed", "failed", "versions@2")
    assert [entry.submission_id for entry in service.client.leaderboard("versions", version=1).entries] == [old.id]
    assert service.client.leaderboard("versions").entries == []
    assert [record.version for record in service.client.references() if record.name == "versions"] == [2]


@pytest.mark.slow
def test_after_each_kind_of_bad_submission_the_worker_takes_the_next(service, write):
    sources = {
        "syntax_error": "def kernel(x)",
        "no_entry_point": "x = 1",
        "crashed": "import os\nos.abort()",
        "timeout": "while True: pass",
    }
    queued = {kind: service.client.submit("double", write(f"{kind}.py", source)) for kind, source in sources.items()}
    assert service.judge("double", write("right.py", RIGHT), benchmark=False).report.verdict == "passed"
    for kind, record in queued.items():
        report = service.client.submission(record.id).report
        assert (report.verdict, report.at_fault, report.findings[0].kind) == ("failed", "submission", kind)


def test_a_broken_reference_is_screened_and_blamed(service, write):
    service.client.register("broken", write("broken.py", DOUBLE.replace("x * 2", "1 / 0")))
    screening = service.client.wait_for_screening("broken", timeout=100).screening
    assert not screening.usable
    assert "ZeroDivisionError: division by zero (reference.py:3)" in screening.reason
    report = service.judge("broken", write("right.py", RIGHT)).report
    assert (report.verdict, report.at_fault) == ("error", "reference")


def test_a_folder_is_uploaded_as_an_archive(service, write, tmp_path):
    write("ops/__init__.py", "")
    write("ops/fast.py", RIGHT.replace("kernel", "run"))
    record = service.judge("double", tmp_path / "ops", entry="ops.fast:run", benchmark=False)
    assert (record.filename, record.report.verdict) == ("ops.zip", "passed")


def test_a_submission_cannot_read_the_database(service, write):
    source = f"open({str(service.folder / '.kernelgate' / 'kernelgate.db')!r}, 'rb')"
    assert "PermissionError" in service.judge("double", write("curious.py", source)).report.findings[0].message


def test_a_job_for_other_hardware_waits_without_blocking(service, write):
    waiting = service.client.submit("double", write("right.py", RIGHT), hardware="another-device")
    ours = service.judge("double", write("right.py", RIGHT), benchmark=False).hardware
    assert service.judge("double", write("right.py", RIGHT), hardware=ours, benchmark=False).report.verdict == "passed"
    with pytest.raises(TimeoutError, match="still queued"):
        service.client.wait(waiting.id, timeout=0.2)
    assert service.client.submission(waiting.id).live_hardware == [ours]
    assert service.client.cancel(waiting.id).status == "cancelled"


@pytest.mark.parametrize(
    ("route", "content", "fields", "status", "words"),
    [
        ("submissions", RIGHT, {"reference": "doubel"}, 404, "no reference is named doubel; did you mean double?"),
        ("submissions", RIGHT, {"reference": "double@9"}, 404, "double has no version 9"),
        ("submissions", RIGHT, {"reference": "double@" + "9" * 30}, 404, "is not a reference's name"),
        ("submissions", RIGHT, {"reference": "a\0b"}, 404, "is not a reference's name"),
        ("submissions", RIGHT, {}, 422, "reference: Field required"),
        ("submissions", RIGHT, {"reference": "double", "entry": "kernel"}, 422, "package.module:name"),
        ("submissions", RIGHT, {"reference": "double", "hardware": "../x"}, 422, "a hardware's name"),
        ("submissions", RIGHT, {"reference": "double", "benchmark": "maybe"}, 422, "benchmark"),
        ("submissions", b"", {"reference": "double"}, 422, "k.py is empty"),
        ("submissions", b"\x89PNG\0\0", {"reference": "double"}, 422, "k.py is a binary file"),
        ("submissions", b"#" * 2**21, {"reference": "double"}, 413, "over 1 MiB"),
        ("references", DOUBLE, {"name": "a/b"}, 422, "a reference's name"),
        ("references", b" \n", {"name": "blank"}, 422, "is empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_upload_is_refused_with_its_cause(service, route, content, fields, status, words):
    assert_problem(upload(service, route, content, **fields), status, words)


def test_a_body_of_undeclared_length_is_limited_too(service):
    head = b'--b\r\nContent-Disposition: form-data; name="file"; filename="k.py"\r\n\r\n'
    chunks = iter([head, *[b"#" * 2**16] * 20])
    headers = {"content-type": "multipart/form-data; boundary=b"}
    assert_problem(service.http.post("/api/v1/submissions", content=chunks, headers=headers), 413, "over 1 MiB")


@pytest.mark.parametrize(
    ("path", "status"),
    [("submissions/abc", 404), ("submissions/%00", 404), ("submissions/abc?wait=nan", 422), ("nowhere", 404)],
)
def test_a_bad_address_is_a_problem_document(service, path, status):
    assert_problem(service.http.get(f"/api/v1/{path}"), status, "")


def test_roles_and_hashed_tokens(service, write):
    token = service.client.create_token("sweep").token
    with sqlite3.connect(service.folder / ".kernelgate" / "kernelgate.db") as database:
        stored = "".join(database.iterdump())
    assert "sweep" in stored
    assert token not in stored and TOKEN not in stored

    noisy = write("noisy.py", "print('private')\n" + RIGHT)
    admins = service.judge("double", noisy, benchmark=False)
    with Client(service.url, token) as submitter:
        own = submitter.wait(submitter.submit("double", noisy, benchmark=False).id, timeout=100)
        assert (own.user, own.report.log) == ("sweep", "private\n")
        assert submitter.submission(admins.id).report.log == ""
        for refused in (
            lambda: submitter.register("mine", noisy),
            lambda: submitter.create_token("sweep", role="admin"),
        ):
            with pytest.raises(ServiceError, match="needs the role") as error:
                refused()
            assert error.value.status == 403
    with Client(service.url, service.client.create_token("keeper", role="maintainer").token) as maintainer:
        assert maintainer.register("kept", write("reference.py", DOUBLE)).version == 1
        assert maintainer.submission(own.id).report.log == "private\n"
