

def kernel(counts):
    return counts.float().cumsum(-1).long()
