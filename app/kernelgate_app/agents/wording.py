"""What every model is told: how to write a submission, and what came of one."""

from kernelgate.model.report import Report
from kernelgate.render.text import render

_MESSAGE_CHARS, _LINE_CHARS, _REPORT_CHARS = 1500, 600, 6000
_LOG_LINES, _LOG_LINE_CHARS = 10, 200

SUBMISSION_FORMAT = """\
A reference is plain PyTorch: `reference` is the specification, `make_inputs` makes its arguments at one point of \
DOMAIN, and BENCHMARKS are the points that are timed. A submission is a Python file that defines one of these:

- `kernel(*inputs)` has the reference's signature and results. Where an input requires grad it must be \
differentiable, for instance through a `torch.autograd.Function`.
- `forward_backward(*inputs) -> (loss, grads)` is an explicit step, for a reference that returns a scalar. It runs \
under `no_grad` on detached inputs. `grads` has one tensor for each input that requires grad, in order.

If `reference` is an `nn.Module` class, `kernel` is a module class with the same constructor and parameter names. \
`forward_backward` may then be its method, and the parameters' gradients follow in `named_parameters()` order.

A submission may use PyTorch, Triton, `torch.compile`, and C++ or CUDA through `torch.utils.cpp_extension`. It runs \
in a sandbox with no network, and cannot import the reference. It must match at every point of DOMAIN and BENCHMARKS, \
in shape, dtype and value, also for sizes of 1, sizes that fill no block, strided inputs, and large or tiny values. \
It must change in place what the reference changes, and nothing else. Unless PRECISION says otherwise, accumulate in \
float32 and pass `input_precision="ieee"` to a float32 `tl.dot`.

A fusion is a module-level function that comes with a plain PyTorch reference of its own, with the same arguments \
and results:

```python
import kernelgate

def silu_gate_reference(a, b):
    return torch.nn.functional.silu(a) * b

@kernelgate.fusion(reference=silu_gate_reference)
def silu_gate(a, b):
    a, b = a.contiguous(), b.contiguous()
    out = torch.empty_like(a)
    silu_gate_kernel[(triton.cdiv(a.numel(), 1024),)](a, b, out, a.numel(), BLOCK=1024)
    return out
```

A registered name, as in `reference="rms_norm@2"`, may stand for that function. Under EQUIVALENCE = "structural", \
the whole, Triton kernels included, must be the same function over the reals as `reference`. Code that cannot be \
traced, such as an extension, must sit inside a fusion, which is checked against its own reference. Under "bitwise", \
every bit of every result must equal the reference's."""


def clip(text: str, most_chars: int) -> str:
    """Keeps both ends: a traceback's cause and a report's replay command come last."""
    if len(text) <= most_chars:
        return text
    half = most_chars // 2
    return f"{text[:half]} [{len(text) - 2 * half} characters left out] {text[-half:]}"


def compact(report: Report) -> str:
    """The report as the terminal shows it, in a bounded size, since a submission writes parts of it."""
    findings = [each.model_copy(update={"message": clip(each.message, _MESSAGE_CHARS)}) for each in report.findings]
    reason = report.reason and clip(report.reason, _MESSAGE_CHARS)
    whole = render(report.model_copy(update={"findings": findings, "reason": reason}))
    lines = [clip(line, _LINE_CHARS) for line in whole.splitlines()]
    printed = report.log.strip().splitlines()[-_LOG_LINES:] if report.verdict != "passed" else []
    return "\n".join([clip("\n".join(lines), _REPORT_CHARS), *(f"  | {line[:_LOG_LINE_CHARS]}" for line in printed)])
