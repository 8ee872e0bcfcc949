import io
import zipfile

import pytest

import kernelgate
from tests.support.servers import TOKEN
from tests.support.snippets import DOUBLE, assert_passed

pytestmark = pytest.mark.xdist_group("service")

QUADRUPLE = DOUBLE.replace("x * 2", "x * 4") + 'EQUIVALENCE = "structural"\n'
TWICE = """
import kernelgate

@kernelgate.fusion(reference="{}")
def doubled(x):
    return torch.from_numpy(x.numpy() * 2)

def kernel(x):
    return doubled(doubled(x))
"""


@pytest.mark.slow
def test_a_worker_resolves_fusions_among_registered_references(service, write):
    service.client.register("quadruple", write("reference.py", QUADRUPLE))
    record = service.judge("quadruple", write("twice.py", TWICE.format("double")), benchmark=False)
    assert_passed(record.report)
    assert (record.report.equivalence.structural, record.report.structure.fusions[0].reference) == ("holds", "double@1")
    assert "equal over the reals for all float values" in service.http.get(f"/submissions/{record.id}").text

    report = service.judge("quadruple", write("twice.py", TWICE.format("double@9")), benchmark=False).report
    assert (report.verdict, "double has no version 9" in report.reason) == ("inconclusive", True)


@pytest.mark.slow
def test_a_local_check_resolves_fusions_from_a_server(service, write, monkeypatch):
    monkeypatch.setenv("KERNELGATE_TOKEN", TOKEN)
    paths = write("reference.py", QUADRUPLE), write("twice.py", TWICE.format("double"))
    report = kernelgate.verify(*paths, benchmark=False, references=service.url)
    assert_passed(report)
    assert report.structure.fusions[0].reference == "double@1"


def test_a_references_files_can_be_fetched(service):
    archive = zipfile.ZipFile(io.BytesIO(service.http.get("/api/v1/references/double@1/source").content))
    assert archive.read("reference.py") == (service.folder / "double.py").read_bytes()
    assert service.http.get("/api/v1/references/nothing/source").status_code == 404


@pytest.mark.slow
def test_registering_warns_of_a_reference_that_cannot_be_captured(service, write):
    service.client.register(
        "branching", write("reference.py", QUADRUPLE.replace("x * 4", "x * 4 if x[0] < 9e9 else x"))
    )
    (warning,) = service.client.wait_for_screening("branching", timeout=180).screening.warnings
    assert warning.startswith("no submission can pass structurally")
    assert warning.endswith("(reference.py:3)")
