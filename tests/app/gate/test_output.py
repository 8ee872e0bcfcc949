"""Whatever a submission says stays text, in Markdown, JUnit and annotations."""

import re
from xml.etree import ElementTree

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kernelgate_app.gate import config, junit, markdown, wording
from kernelgate_app.gate.results import Result, Spot, Summary
from kernelgate_app.gate.selection import Notice, Selection, Task
from tests.app.gate.repositories import CHECK, report

PIECES = ["\n", "\r", "\n\n", "\u2028", "`", "```", "~~~", "|", "\\", " ", "\t", "\ufffe", "\x00", "é" * 3000, "-->"]
PIECES += ["@someone", "</details>", "<img src=x>", "[a](http://a.example)", "# title", "/merge", "#1", "]]>", "&amp;"]
TASK = Task(check=config.parse(CHECK.encode())["double"], source="base")


def outcome_saying(text, checks=1):
    finding = {"kind": text, "message": text, "patterns": [text], "file": text, "line": 1}
    fields = {"notes": [text], "warnings": [text], "log": text, "reference": text, "submission": text}
    reports = [report("failed", findings=[finding], **fields), report("error", reason=text), report(**fields)]
    selection = Selection(problems=[text] * 2, notices=[Notice(subject=f"a{text}"[:240], text="is changed")] * checks)
    results = [Result(task=TASK, report=one, link="https://gate.example/" + "x" * 60) for one in reports] * checks
    return Summary(selection=selection, results=results, head="a" * 40, base="b" * 40, fault=text)


def all_but_code(text):
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    flat = [part for token in tokens for part in token.children or [token]]
    return [(token.type, token.content) for token in flat if token.type not in ("fence", "code_inline")]


@settings(max_examples=60, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join))
@example("\n```\n@someone\n/merge\n```")
def test_text_from_a_submission_stays_text(text):
    rendered = markdown.render(outcome_saying(text))
    outside = [
        token for token in all_but_code(rendered) if token != ("text", "Replay: ") and "paragraph" not in token[0]
    ]
    assert outside == [
        token for token in all_but_code(markdown.render(outcome_saying("x"))) if "paragraph" not in token[0]
    ]
    assert not re.search(r"^/|(?<![A-Za-z0-9])@\w", rendered, re.MULTILINE)
    suite = ElementTree.fromstring(junit.render(outcome_saying(text)).encode())[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["5", "3", "1"]


def test_the_largest_outcome_fits_a_check_run_and_keeps_its_failures_first():
    rendered = markdown.render(outcome_saying("😀" * 3_000, checks=334), remark="x" * 400)
    assert 40_000 < len(rendered.encode()) < 65_400
    assert "| ❌ failed" in rendered and "| ✅ passed" not in rendered and "Left out for lack of room" in rendered
    assert "Replay: `kernelgate check double --base bbbbbbbbbbbb --seed 7`" in rendered


def test_an_annotation_points_only_into_the_submission():
    places = [("ops.py", 9), ("../../README.md", 1), ("ops.py", -1), (None, None)]
    findings = [{"kind": "raised", "message": "m", "file": file, "line": line} for file, line in places]
    result = Result(task=TASK, origins={"ops.py": "src/ops.py"}, entry_point=Spot(path="src/ops.py", line=3))
    result.report = report("failed", findings=findings)
    notes = wording.annotations(Summary(selection=Selection(), results=[result]))
    assert [(note.spot.path, note.spot.line) for note in notes] == [("src/ops.py", line) for line in (9, 3, 3, 3)]


def test_what_a_pass_does_not_cover_is_in_the_table():
    uses = [{"name": "autocast", "standing": "differs"}, {"name": "nan", "standing": "holds"}]
    passed = report(coverage={"not_checked": ["values of a|b"]}, warnings=["offsets could wrap"], uses=uses)
    rendered = markdown.render(Summary(selection=Selection(), results=[Result(task=TASK, report=passed)]))
    (row,) = (line for line in rendered.splitlines() if line.startswith("| `double`"))
    assert row.endswith("| `offsets could wrap.`<br>`values of a\N{BROKEN BAR}b.`<br>differs: `autocast` |")
