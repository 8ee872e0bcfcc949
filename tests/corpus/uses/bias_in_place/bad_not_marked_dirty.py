import torch


class Add(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h, b):
        h += b

        return h

    @staticmethod
    def backward(ctx, g):
        return g, g.sum(0)


def kernel(h, bias):
    return Add.apply(h, bias)
