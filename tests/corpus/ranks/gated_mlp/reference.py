import torch


def reference(x, gate_up, down):
    gate, up = (x @ gate_up.T).chunk(2, -1)
    return (torch.nn.functional.silu(gate) * up) @ down


def make_inputs(rows, hidden):
    return torch.randn(rows, 3), torch.randn(2 * hidden, 3), torch.randn(hidden, 3)


DOMAIN = {"rows": range(1, 5), "hidden": [4, 12]}
