

def kernel(x, offsets):
    bounds = offsets.tolist()
    out = x.new_zeros(len(bounds) - 1, x.shape[1])
    row = 0
    for start, end in zip(bounds, bounds[1:]):
        if start == end:
            row += 1
            continue
        out[row] = x[start:end].sum(0)
        row += 1
    return out
