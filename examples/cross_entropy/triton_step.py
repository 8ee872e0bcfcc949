"""Right: an explicit step, whose one kernel writes each row's loss and gradient together."""

import torch
import triton
import triton.language as tl


@triton.jit
def step(logits_ptr, target_ptr, counted_ptr, loss_ptr, grad_ptr, classes, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    col = tl.arange(0, BLOCK)
    target = tl.load(target_ptr + row)
    share = tl.where(target == -100, 0.0, 1.0 / tl.load(counted_ptr))
    logits = tl.load(logits_ptr + row * classes + col, mask=col < classes, other=-float("inf")).to(tl.float32)
    shifted = logits - tl.max(logits)
    weights = tl.exp(shifted)
    total = tl.sum(weights)
    tl.store(loss_ptr + row, share * (tl.log(total) - tl.sum(tl.where(col == target, shifted, 0.0))))
    tl.store(grad_ptr + row * classes + col, share * (weights / total - (col == target)), mask=col < classes)


def forward_backward(logits, target):
    logits, target = logits.contiguous(), target.contiguous()
    rows, classes = logits.shape
    losses, grad = logits.new_empty(rows, dtype=torch.float32), torch.empty_like(logits)
    counted = (target != -100).sum().float()
    step[(rows,)](logits, target, counted, losses, grad, classes, BLOCK=triton.next_power_of_2(classes))
    return losses.sum(), [grad]
