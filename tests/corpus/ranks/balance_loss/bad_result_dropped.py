import torch.distributed as dist
import torch.distributed.nn.functional as differentiable

RANKS = [2]


def kernel(logits):
    load = logits.chunk(dist.get_world_size())[dist.get_rank()].softmax(-1).sum(0)
    differentiable.all_reduce(load)
    return (load / len(logits)).square().sum()
