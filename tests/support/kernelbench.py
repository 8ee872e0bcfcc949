"""Problems and kernels in KernelBench's format, written for the tests."""


def problem(forward, init="pass", sizes="rows, cols = 8, 24", inputs="[torch.rand(rows, cols)]", arguments="[]"):
    return f"""
class Model(torch.nn.Module):
    def __init__(self, *arguments):
        super().__init__()
        {init}

    def forward(self, x, y=None):
        return {forward}

{sizes}

def get_inputs():
    return {inputs}

def get_init_inputs():
    return {arguments}
"""


def kernel(forward, init="pass", more=""):
    return problem(forward, init).replace("class Model", "class ModelNew").split("rows, cols")[0] + more


RELU = problem("x.relu()")
