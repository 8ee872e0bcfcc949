import torch.distributed as dist

RANKS = [2, 4]


def forward_backward(x, weight):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    x = x.chunk(ranks)[rank]
    features = x.new_empty(ranks * len(x), weight.shape[1])
    dist.all_gather_into_tensor(features, x @ weight)
    scores = (features @ features.T).tanh()
    d_features = 2 * (1 - scores * scores) @ features / scores.numel()
    d_weight = x.T @ d_features.chunk(ranks)[rank]
    dist.all_reduce(d_weight, dist.ReduceOp.AVG)
    return scores.mean(), (d_weight,)
