"""The mean cross-entropy of logits, with its gradient. Rows whose target is -100 are left out."""

import torch


def reference(logits, target):
    return torch.nn.functional.cross_entropy(logits.float(), target)


def make_inputs(rows, classes, dtype):
    target = torch.randint(classes, (rows,))
    target[1:][torch.rand(rows - 1) < 0.25] = -100
    return torch.randn(rows, classes, dtype=dtype, requires_grad=True), target


DOMAIN = {"rows": range(1, 13), "classes": range(2, 1200), "dtype": [torch.float32, torch.bfloat16]}
BENCHMARKS = [{"rows": 128, "classes": 8192, "dtype": torch.float32}]
