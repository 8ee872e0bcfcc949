def kernel(scores, bias):
    total = scores + bias
    return total - total.logsumexp(-1, keepdim=True)
