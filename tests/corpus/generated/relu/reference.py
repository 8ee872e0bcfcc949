import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)
n = 2048
def get_inputs(): return [torch.rand(n) - 0.5]
def get_init_inputs(): return []
