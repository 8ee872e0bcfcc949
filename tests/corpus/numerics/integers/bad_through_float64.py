def kernel(ids, keep):
    return (ids * keep).cumsum(0).double().long(), (ids % 7 == 0) & keep
