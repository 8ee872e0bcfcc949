
BETA1, BETA2, EPS, WEIGHT_DECAY = 0.9, 0.999, 1e-8, 0.01


def kernel(param, grad, exp_avg, exp_avg_sq, step, lr):
    root = (1 - BETA2**step) ** 0.5
    exp_avg.lerp_(grad, 1 - BETA1)
    exp_avg_sq.lerp_(grad.square(), 1 - BETA2)
    param.add_(param, alpha=-lr * WEIGHT_DECAY)
    return param.addcdiv_(exp_avg, exp_avg_sq.sqrt() + EPS * root, value=-lr * root / (1 - BETA1**step))
