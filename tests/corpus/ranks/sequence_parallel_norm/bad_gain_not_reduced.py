import torch
import torch.distributed as dist

RANKS = [2, 4]


def forward_backward(x, gain):
    x = x.chunk(dist.get_world_size())[dist.get_rank()]
    unit = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5)
    y = (unit * gain).tanh()
    loss, d_gain = y.sum(), ((1 - y * y) * unit).sum(0)
    dist.all_reduce(loss)
    return loss, (d_gain,)
