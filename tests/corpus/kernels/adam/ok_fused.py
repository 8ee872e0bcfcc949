import triton
import triton.language as tl

BETA1, BETA2, EPS, WEIGHT_DECAY = 0.9, 0.999, 1e-8, 0.01


@triton.jit
def adam_step(p_ptr, g_ptr, m_ptr, v_ptr, n, rate1, rate2, step_size, root_bias2, eps, keep, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offs < n
    p = tl.load(p_ptr + offs, mask=mask, other=0.0)
    g = tl.load(g_ptr + offs, mask=mask, other=0.0)
    m = tl.load(m_ptr + offs, mask=mask, other=0.0)
    v = tl.load(v_ptr + offs, mask=mask, other=0.0)
    m += rate1 * (g - m)
    v += rate2 * g * g - rate2 * v
    update = step_size * m / (tl.sqrt(v) / root_bias2 + eps)
    tl.store(p_ptr + offs, p * keep - update, mask=mask)
    tl.store(m_ptr + offs, m, mask=mask)
    tl.store(v_ptr + offs, v, mask=mask)


def kernel(param, grad, exp_avg, exp_avg_sq, step, lr):
    n = param.numel()
    adam_step[(triton.cdiv(n, 1024),)](
        param, grad, exp_avg, exp_avg_sq, n, 1 - BETA1, 1 - BETA2,
        lr / (1 - BETA1**step), (1 - BETA2**step) ** 0.5, EPS, 1 - lr * WEIGHT_DECAY, BLOCK=1024,
    )
    return param
