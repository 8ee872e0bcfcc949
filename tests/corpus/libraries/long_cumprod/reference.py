import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.cumprod(x, 1)
batch_size = 128
input_shape = (4000,)
def get_inputs(): return [torch.randn(batch_size, *input_shape)]
def get_init_inputs(): return []
