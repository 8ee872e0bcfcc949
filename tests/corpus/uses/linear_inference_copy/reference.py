import torch


class reference(torch.nn.Module):
    def __init__(self, d):
        super().__init__()
        self.lin = torch.nn.Linear(d, d)

    def forward(self, x):
        return self.lin(x)


def make_module_args(rows, d):
    return (d,)


def make_inputs(rows, d):
    return (torch.randn(rows, d, requires_grad=True),)


DOMAIN = {"rows": range(1, 9), "d": range(1, 17)}
