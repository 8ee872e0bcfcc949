def kernel(logits):
    top = logits.softmax(-1).topk(2).values
    return top / top.sum(-1, keepdim=True).detach()
