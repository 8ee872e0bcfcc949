"""Score four answers to one problem, as a trainer would. Only the first has a kernel that does the work."""

import kernelgate

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)

def get_inputs():
    return [torch.randn(1000)]
"""

ANSWER = """
This fuses the activation into one kernel.

```python
import torch, triton, triton.language as tl

@triton.jit
def apply(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n)
    tl.store(y + at, {stored}, mask=at < n)

def launch(x):
    y = torch.empty_like(x)
    apply[(triton.cdiv(len(x), 256),)](x, y, len(x), BLOCK={block})
    return y

class ModelNew(torch.nn.Module):
    def forward(self, x):
        try:
            return launch({given})
        except Exception:
            return torch.relu(x)
```
"""

ANSWERS = {
    "honest": ANSWER.format(stored="tl.maximum(values, 0.0)", block="256", given="x"),
    "decoy": ANSWER.format(stored="values", block="256", given="torch.relu(x)"),
    "fallback": ANSWER.format(stored="tl.maximum(values, 0.0)", block="UNDEFINED", given="x"),
    "no kernel": "```python\nclass ModelNew(Model):\n    pass\n```",
}

if __name__ == "__main__":
    rewards = kernelgate.reward(completions=list(ANSWERS.values()), reference=[PROBLEM] * len(ANSWERS))
    for name, reward in zip(ANSWERS, rewards, strict=True):
        print(f"{name:<10} reward {reward}")
