import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

RANKS = [4]
MESH = init_device_mesh("cuda", (2, 2), mesh_dim_names=("replicate", "shard"))


def kernel(weight, gradient):
    weight, gradient = (each.chunk(2)[MESH.get_local_rank("shard")] for each in (weight, gradient))
    squares = gradient.square().sum()
    dist.all_reduce(squares)
    return DTensor.from_local(weight - 0.1 * gradient / squares.sqrt().clamp(min=1), MESH["shard"], [Shard(0)])
