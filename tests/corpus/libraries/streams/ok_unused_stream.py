import torch


class ModelNew(torch.nn.Module):
    def __init__(self, k, n):
        super().__init__()
        self.linear = torch.nn.Linear(k, n)
    def forward(self, x):
        if torch.cuda.is_available():
            self.stream = torch.cuda.Stream()   # made, never used
        return self.linear(x)
