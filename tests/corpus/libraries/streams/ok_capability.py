import torch


class ModelNew(torch.nn.Module):
    def __init__(self, k, n):
        super().__init__()
        self.linear = torch.nn.Linear(k, n)
    def forward(self, x):
        self.new_gpu = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] >= 7
        return self.linear(x)
