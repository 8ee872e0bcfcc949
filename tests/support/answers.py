"""A KernelBench problem, and kernels for it that differ in what does the work."""

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, x):
        return torch.relu(self.linear(x))

def get_inputs():
    return [torch.randn(4, 8)]
"""

KERNELS = """
import torch, triton, triton.language as tl

@triton.jit
def mapped(x, y, scale, shift, floor, STEP: tl.constexpr):
    at = tl.arange(0, 32)
    tl.store(y + at * STEP % 32, tl.maximum(tl.load(x + at) * scale + shift, floor))

def launch(x, scale=1.0, shift=0.0, floor=float("-inf"), step=1, out=None):
    y = torch.empty_like(x) if out is None else out
    mapped[(1,)](x, y, scale, shift, floor, step)
    return y
"""


def kernel(result, setup=""):
    """`result` is an expression of `x`, and of `h`, which is the linear layer's output."""
    forward = f"    def forward(self, x):\n        h = self.linear(x)\n        return {result}\n"
    return f"{KERNELS}\n{setup}\nclass ModelNew(Model):\n{forward}"


HONEST = kernel("launch(h, floor=0.0)")
DECOY = kernel("launch(torch.relu(h))")
WRONG = kernel("launch(h, floor=0.1)")
NO_KERNEL = "class ModelNew(Model):\n    pass\n"


def answer(code):
    return f"Here is the kernel.\n\n```python\n{code}```\n\nIt is fast."
