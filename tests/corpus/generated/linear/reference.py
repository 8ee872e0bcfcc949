import torch


class Model(torch.nn.Module):
    def __init__(self, k, n):
        super().__init__()
        self.linear = torch.nn.Linear(k, n)
    def forward(self, x):
        return self.linear(x)
m, k, n = 16, 32, 16
def get_inputs(): return [torch.rand(m, k)]
def get_init_inputs(): return [k, n]
