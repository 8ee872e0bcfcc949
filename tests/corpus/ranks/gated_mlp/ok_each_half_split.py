import torch
import torch.distributed as dist

RANKS = [1, 2]


def kernel(x, gate_up, down):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    gate_up = torch.cat([half.chunk(ranks)[rank] for half in gate_up.chunk(2)])
    gate, up = (x @ gate_up.T).chunk(2, -1)
    y = (torch.nn.functional.silu(gate) * up) @ down.chunk(ranks)[rank]
    dist.all_reduce(y)
    return y
