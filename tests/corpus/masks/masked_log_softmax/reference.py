import torch


def reference(logits, allowed, target):
    masked = logits + torch.where(allowed, 0.0, torch.finfo(logits.dtype).min)
    return torch.nn.functional.cross_entropy(masked, target)


def make_inputs(rows, classes):
    target = torch.randint(classes, (rows,))
    allowed = (torch.rand(rows, classes) < 0.6).scatter(1, target[:, None], True)
    return torch.randn(rows, classes, requires_grad=True), allowed, target


DOMAIN = {"rows": range(1, 9), "classes": range(2, 40)}
