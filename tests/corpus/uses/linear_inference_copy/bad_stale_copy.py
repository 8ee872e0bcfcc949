import torch


class kernel(torch.nn.Module):
    def __init__(self, d):
        super().__init__()
        self.lin = torch.nn.Linear(d, d)
        self.wt = None

    def forward(self, x):
        if torch.is_grad_enabled():
            return self.lin(x)
        if self.wt is None:
            self.wt = self.lin.weight.t().clone()
        return x @ self.wt + self.lin.bias
