

def kernel(counts):
    return counts.sum(-1, keepdim=True) - counts.flip(-1).cumsum(-1).flip(-1) + counts
