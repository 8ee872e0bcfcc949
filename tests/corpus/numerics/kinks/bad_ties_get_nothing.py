def kernel(x, y):
    winners = x == x.amax(-1, keepdim=True)
    share = winners & (winners.sum(-1, keepdim=True) == 1)
    top = x.amax(-1).detach() + ((x - x.detach()) * share).sum(-1)
    return x.abs() + y.relu(), top, y.max(-1).values
