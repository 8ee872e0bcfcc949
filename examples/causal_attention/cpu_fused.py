"""Right, and faster on a CPU: PyTorch's fused attention never stores the whole matrix of scores."""

from torch.nn.functional import scaled_dot_product_attention


def kernel(q, k, v):
    return scaled_dot_product_attention(*(x.unsqueeze(0) for x in (q, k, v)), is_causal=True).squeeze(0)
