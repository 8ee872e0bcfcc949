"""Outlines, listings, diffs and charts, without a server."""

import ast
import html
import re

import pytest

from kernelgate.formats.outline import outline
from kernelgate.formats.source import Source
from kernelgate.model.report import ErrorMap, Roofline
from kernelgate_app.web import diffs, listings, phrases
from kernelgate_app.web.charts import plots
from kernelgate_app.web.charts.heatmap import heat_map
from kernelgate_app.web.charts.scales import Scale
from tests.app.web import samples
from tests.support.snippets import CORPUS, EXAMPLES

REFERENCES = sorted([*EXAMPLES.rglob("reference.py"), *CORPUS.rglob("reference.py")])


def test_every_known_reference_has_a_starter_file():
    assert len(REFERENCES) > 30
    for path in REFERENCES:
        found = outline("name@1", path.read_bytes())
        defined = {getattr(statement, "name", None) for statement in ast.parse(found.starter).body}
        assert "make_inputs" not in defined, path
        assert found.entry in defined or found.starter.endswith("kernel = reference\n"), path


@pytest.mark.parametrize(
    "code",
    [
        "DOMAIN = {'n': [3]}\ndef reference(x):\n    return x * DOMAIN['n'][0]",
        "def reference(x, left=2):\n    return x + reference(x, left - 1) if left else x",
        "import functools\n@functools.cache\ndef make_inputs(): ...\nreference = lambda x: 3 * x",
        "check = 3\ndef valid(x):\n    return check * x\ndef reference(x):\n    return valid(x)",
    ],
)
def test_a_starter_file_keeps_what_the_reference_uses(code):
    exec(outline("name@1", code.encode()).starter, names := {})
    assert names["kernel"](2) == 6


def test_an_outline_runs_nothing_and_survives_any_text(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')\nDOMAIN = dict(n=range(1, 9), m=sizes(), dtype=[torch.float16])"
    assert outline("a@1", code.encode()).entry == "kernel"
    assert not list(tmp_path.iterdir())
    for text in (b"def (", b"\xff", b"DOMAIN = " + b"-" * 100_000 + b"1", b"DOMAIN = " + b"1+" * 50_000 + b"1"):
        assert outline("a@1", text).starter is None


def test_highlighting_keeps_every_line_and_its_number():
    code = '\n\nx = """a\n<b>\n"""  # \u202e\x0c\u2028 &amp;\n\ty = 1\n'
    (listing,) = listings.listings(Source("a", {"a.py": code.encode()}), "L").files.values()
    plain = [html.unescape(re.sub("<[^>]*>", "", line)) for line in listing.lines]
    assert plain == code.replace("\u202e", "\ufffd").replace("\x0c", "\ufffd").split("\n")[:-1]
    assert listing.lines[3] == '<span class="s">&lt;b&gt;</span>'


def test_limits_on_a_listing_never_hide_the_file_with_the_finding():
    files = {"top/a.py": b"\n" * 9000, "top/z.py": b"x" * 5000, "top/data.bin": b"\0"}
    shown = listings.listings(Source("a", files), "L", ["z.py"])
    assert shown.find("z.py").lines[0].endswith("…")
    assert (shown.find("a.py").left_out, shown.left_out) == (9001 - listings.MOST_LINES, ["top/data.bin"])


def test_a_diff_of_trees_names_each_file_that_differs():
    old = {"same.py": b"1", "gone.py": b"1\n2\n", "changed.py": b"1\n2\n", "long.py": b""}
    new = {"same.py": b"1", "changed.py": b"1\n3\n4\n", "long.py": b"1\n" * 5000, "blob": b"\0"}
    found = {
        diff.name: diff.remark or (diff.added, diff.removed)
        for diff in diffs.compare(Source("a", old), Source("b", new))
    }
    assert (found.pop("changed.py"), found.pop("gone.py")) == ((2, 1), (0, 2))
    assert "binary" in found.pop("blob") and "beyond" in found.pop("long.py") and not found


@pytest.mark.parametrize(
    ("cells", "shape", "per_cell", "summary"),
    [
        ([[0, 1, 9], [0, 0, 9]], [2, 10], 4, "columns 8 to 9 of 10, and in all 2 rows"),
        ([[0, 0], [2, 0]], [1, 2, 2], 1, "column 0 of 2, and in row 1 of 2"),
        ([[2, 0] * 4], [8], 1, "4 separate stretches of elements"),
    ],
)
def test_a_heat_map_says_where_the_errors_are(cells, shape, per_cell, summary):
    place = {"tensor": "output", "case": {"point": {}, "seed": 0}, "rows_per_cell": 1}
    drawn = heat_map(ErrorMap(cells=cells, shape=shape, columns_per_cell=per_cell, **place))
    assert drawn.summary == f"Errors lie in {summary}"
    coloured = sum(int(run) for shade, path in drawn.paths.items() if shade > 1 for run in re.findall(r"h(\d+)", path))
    assert coloured == sum(ratio > 1 for row in cells for ratio in row)


def test_a_call_at_its_floor_touches_the_roof():
    roof = Roofline(operations=10, bytes=10, operations_per_s=1e5, bytes_per_s=1e4, bound="memory", floor_ms=1, share=1)
    plot = plots.roofline_plot(roof, [plots.Mark(1.01, "slower"), plots.Mark(1, "ideal")])
    slope = next(line for line in plot.lines if line.kind == "roof")
    ideal, slower = plot.dots
    on_slope = slope.y1 + (slope.y2 - slope.y1) * (ideal.x - slope.x1) / (slope.x2 - slope.x1)
    assert ideal.y == pytest.approx(on_slope, abs=0.05) and slower.y > ideal.y and slower.label_y - ideal.label_y > 5
    assert plots.roofline_plot(roof.model_copy(update={"operations": 0}), []) is None


@pytest.mark.parametrize("values", [[], [0], [1e-9], [3, 3], [1e-3, 1e12], [float("inf"), float("nan")]])
def test_any_values_give_an_axis_with_a_few_ticks(values):
    for scale in (Scale.from_zero(values), Scale.around(values, 2)):
        ticks = scale.ticks(str)
        assert 1 <= len(ticks) <= 6 and all(0 <= tick.at <= 100 for tick in ticks)


@pytest.mark.parametrize(("speedup", "ending"), [(2, "as fast."), (1.04, "faster or slower."), (0.5, "its speed.")])
def test_the_verdict_claims_only_a_difference_that_was_measured(speedup, ending):
    assert phrases.verdict_sentence(samples.passed(speedup)).endswith(ending)


def test_a_diff_that_runs_out_of_budget_is_coarser_and_still_whole(monkeypatch):
    old, new = (Source("a", {"a.py": text}) for text in (b"1\n2\n3\n4\n5\n", b"1\n2\nx\n4\n5\n"))
    assert [(diff.added, diff.removed) for diff in diffs.compare(old, new)] == [(1, 1)]
    monkeypatch.setattr(diffs, "_MOST_SCANNED_LINES", 5)
    assert [(diff.added, diff.removed) for diff in diffs.compare(old, new)] == [(3, 3)]
