def kernel(logits):
    return logits.topk(2).values.softmax(-1)
