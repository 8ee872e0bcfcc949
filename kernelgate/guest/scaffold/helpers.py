"""The functions that a printed file defines for itself, where it uses them."""

HELPERS = {
    "has_rank": """
def has_rank(tensor, rank):
    return isinstance(tensor, torch.Tensor) and tensor.dim() == rank""",
    "matches": """
def matches(tensor, dtype, shape):
    return isinstance(tensor, torch.Tensor) and tensor.dtype == dtype and tensor.shape == shape""",
    "matmul_like": '''
def matmul_like(factor, left, right):
    """`left @ right` as autograd computes it for the gradient of `factor`: column-major if that is."""
    if factor.stride() == (1, factor.shape[0]):
        return (right.t() @ left.t()).t()
    return left @ right''',
    "settings": '''
def settings(module, kind, names):
    """What these attributes are in the parts of one class."""

    def described(value):
        if isinstance(value, torch.Tensor):
            return value.dtype, *value.shape
        return tuple(map(described, value)) if isinstance(value, list | tuple) else getattr(value, "__name__", value)

    parts = [part for part in module.modules() if type(part).__name__ == kind]
    paths = [name.split(".") for name in names.split()]
    return {tuple(described(functools.reduce(getattr, path, part)) for path in paths) for part in parts}''',
    "accumulate": """
def accumulate(grads, parameter, term):
    grads[parameter] = grads[parameter] + term if parameter in grads else term""",
    "collected": """
def collected(module, grads):
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return [grads[parameter] if parameter in grads else torch.zeros_like(parameter) for parameter in trained]""",
    "expect": '''
def expect(tensor, value):
    """The reference reads this tensor into Python, and goes on as it does for this value."""
    found = tensor.tolist() if isinstance(value, list) else type(value)(tensor)
    if found != value:
        raise NotImplementedError(f"this scaffold was traced for {value}, and these inputs give {found}")''',
}
