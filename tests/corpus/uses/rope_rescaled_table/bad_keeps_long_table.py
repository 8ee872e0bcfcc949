import torch


class kernel(torch.nn.Module):
    def __init__(self, d):
        super().__init__()
        self.d = d
        self.build(64)

    def build(self, n):
        d = self.d
        with torch.inference_mode(False):
            base = 10000.0 * (2 * n / 64 - 1) ** (d / (d - 2))
            a = torch.arange(n)[:, None] * base ** (-torch.arange(0, d, 2) / d)
            self.n, self.cos, self.sin = n, a.cos(), a.sin()

    def forward(self, x):
        t = x.shape[0]
        if t > self.n:
            self.build(max(t, 64))
        c, s = self.cos[:t], self.sin[:t]
        u, v = x.chunk(2, -1)
        return torch.cat([u * c - v * s, v * c + u * s], -1)
