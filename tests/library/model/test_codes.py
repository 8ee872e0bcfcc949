"""The codes in a report."""

import json

import pytest

from kernelgate import Report
from kernelgate.model.codes import FindingKind, Reason, Unchecked
from tests.support.snippets import DOUBLE, RIGHT, ROOT


@pytest.mark.parametrize(
    ("codes", "page"), [(FindingKind, "reports"), (Reason, "inconclusive"), (Unchecked, "reports")]
)
def test_the_manual_explains_each_code(codes, page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    assert [code for code in codes if f"`{code}`" not in text] == []


def test_a_report_carries_codes_beside_its_text(verify):
    fields = json.loads(verify("import no_such_package").model_dump_json())
    assert (fields["verdict"], fields["reason_code"]) == ("inconclusive", "missing_package")
    coverage = verify(RIGHT, DOUBLE + "FIXED_VALUES = ['x']").coverage
    assert [(gap.code, gap.text) for gap in coverage.gaps] == [("fixed_values", *coverage.not_checked)]


def test_codes_of_another_release_are_kept():
    later = {"verdict": "failed", "reference": "a", "submission": "b", "seed": 0, "reason_code": "new_reason"}
    report = Report.model_validate(later | {"findings": [{"kind": "new_kind", "message": ""}]})
    stored = json.loads(report.model_dump_json())
    assert (stored["reason_code"], stored["findings"][0]["kind"]) == ("new_reason", "new_kind")
    assert "new_kind" in report.findings[0].kind.sentence
