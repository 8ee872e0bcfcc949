"""The names under which a call's results are compared and reported."""

STATE = "self."  # before the name of a module's parameter or buffer


def gradient_label(name: str) -> str:
    return f"gradient of {name}"


def update_label(name: str) -> str:
    return f"updated {name}"


def upstream_label(output: str) -> str:
    return f"upstream[{output}]"


def is_output(label: str) -> bool:
    return label.startswith("output")


def is_gradient(label: str) -> bool:
    return label.startswith(gradient_label(""))
