"""A small reference that many tests share, so that its cases are prepared once."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
CORPUS = ROOT / "tests" / "corpus"

DOUBLE = """
def reference(x):
    return x * 2

def make_inputs(n):
    return (torch.randn(n),)

DOMAIN = {"n": range(1, 100)}
BENCHMARKS = [{"n": 256}]
"""

LSTM = """
class reference(torch.nn.LSTM):
    def __init__(self):
        super().__init__(3, 4)

def make_inputs(steps):
    return (torch.randn(steps, 2, 3, requires_grad=True),)

DOMAIN = {"steps": range(1, 3)}
"""

RIGHT = "def kernel(x):\n    return x + x\n"
WRONG = "def kernel(x):\n    return x * 3\n"


def triton_double(body, decorator="", launch="BLOCK=32", grid="(triton.cdiv(len(x), 32),)", out="torch.empty_like(x)"):
    """A submission for DOUBLE. With no decorator, the body's first line is line 6 of the file."""
    lines = "\n".join(f"    {line}" for line in body)
    return f"""{decorator}@triton.jit
def double(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < n
{lines}

def kernel(x):
    x = x.contiguous()
    y = {out}
    double[{grid}](x, y, len(x), {launch})
    return y
"""


def the_finding(report):
    assert report.verdict == "failed", report.reason or report.verdict
    assert report.at_fault == "submission"
    (finding,) = report.findings
    return finding


def assert_passed(report):
    assert report.verdict == "passed", (report.reason, report.findings, report.log)
