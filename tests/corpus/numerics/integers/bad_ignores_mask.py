def kernel(ids, keep):
    return (ids * keep).cumsum(0), ids % 7 == 0
