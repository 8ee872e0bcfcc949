"""Small folders of problems and kernels, in our format and in the peers'."""

import json

from tests.support.snippets import DOUBLE

OURS = "import torch\n" + DOUBLE
KERNELBENCH = """import torch

class Model(torch.nn.Module):
    def __init__(self, factor):
        super(Model, self).__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor

batch_size = 4
rows, cols = 8, 16

def get_inputs():
    return [torch.rand(batch_size, rows, cols)]

def get_init_inputs():
    return [3]
"""
TASK = """files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: utils.py, source: ../utils.py}
  - {name: reference.py, source: reference.py}
tests: [{size: 7, seed: 1}]
benchmarks: [{size: 64, seed: 2}]
"""
GPU_MODE = """import torch

def ref_kernel(data):
    return data * 2

def generate_input(size, seed):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed))

def check_implementation(data, output):
    return torch.allclose(output, ref_kernel(data)), "differs"
"""
WORKLOAD = json.dumps({"axes": {"n": 5}, "inputs": {"x": {"type": "random"}}})


def definition(name):
    vector = {"shape": ["n"], "dtype": "float32"}
    signature = {"axes": {"n": {"type": "var"}}, "inputs": {"x": vector}, "outputs": {"y": vector}}
    return json.dumps({"name": name, "reference": "def run(x):\n    return x * 2\n", **signature})


def solution(name, path="main.py", content="def run(x):\n    return x + x\n"):
    spec = {"entry_point": f"{path}::run", "destination_passing_style": False}
    return json.dumps({"definition": name, "spec": spec, "sources": [{"path": path, "content": content}]})


def folder_of(root, files):
    root.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root
