def kernel(scores, bias):
    return (scores + bias.clamp_min(-1e30)).log_softmax(-1)
