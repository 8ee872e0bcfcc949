"""The first files of a check on code that exists. That code is read, and never run."""

import ast
import os
import re
from pathlib import Path

from kernelgate.model.errors import UsageError
from kernelgate_app.gate import config
from kernelgate_app.gate.config import CONFIG_FILE
from kernelgate_app.gate.imports import Imports
from kernelgate_app.gate.trees import Folder

WORKFLOW_FILE = ".github/workflows/kernelgate.yml"
WORKFLOW = """on:
  pull_request:
    types: [opened, synchronize, reopened, edited]  # edited: the base branch may have changed
  merge_group:
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: kernelgate-${{ github.ref }}
  cancel-in-progress: true
jobs:
  kernelgate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Install what your kernels import here. Your own package is read from the checkout.
      - uses: OWNER/kernelgate@COMMIT  # TODO: your copy of kernelgate
"""
_FUNCTION = """def reference({parameters}):
    raise NotImplementedError("write what it computes")  # TODO
"""
_MODULE = """class reference(torch.nn.Module):
    def __init__(self, {built_with}):
        super().__init__()  # TODO: make its parameters, under the kernel's names for them

    def forward(self, {parameters}):
        raise NotImplementedError("write what it computes")  # TODO


def make_module_args(rows, cols, dtype):
    return (
{module_arguments}    )
"""
_REFERENCE = '''"""What {entry} must compute, in plain PyTorch."""

import torch


{body}

def make_inputs(rows, cols, dtype):
    """One keyword for each key of DOMAIN. An input with requires_grad=True has its gradient checked."""
    return (
{inputs}    )


# TODO: the sizes and dtypes that it supports. It must be right at every point of these.
DOMAIN = {{"rows": range(1, 17), "cols": range(1, 300), "dtype": [torch.float32, torch.bfloat16]}}
'''
_CHECK = '[[check]]\nname = "{name}"\nreference = "refs/{name}.py"\nsubmission = "{file}"\nentry = "{entry}"\n'
_BY_ANNOTATION = {"int": "cols", "float": "1e-6", "bool": "False", "str": '""'}
_MOST_HOPS = 5

Parameter = tuple[ast.arg, ast.expr | None]  # with its default


def for_entries(folder: Path, entries: list[str], name: str | None) -> tuple[dict[str, str], str]:
    """New files by their paths, and what to add to kernelgate.toml."""
    tree, files, checks = Folder(folder), {}, []
    taken = set(config.parse(tree.read(CONFIG_FILE)) if tree.entry(CONFIG_FILE) else ())
    for entry in entries:
        module, _, dotted = entry.partition(":")
        if (place := Imports(tree).locate(module)) is None:
            raise UsageError(f"{module} is not in {folder.resolve()}, nor in a src/ folder of it")
        title = (
            name
            or re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", dotted.split(".")[0])
            .lower()
            .strip("_")[:64]
        )
        if title in taken:
            raise UsageError(f"there is a check named {title}; choose another with --name")
        taken.add(title)
        files[f"refs/{title}.py"] = _reference(entry, _definition(tree, module, dotted.split(".")[0]))
        checks.append(_CHECK.format(name=title, file=place[1], entry=entry))
    return files | ({} if os.path.lexists(folder / WORKFLOW_FILE) else {WORKFLOW_FILE: WORKFLOW}), "\n".join(checks)


def _definition(tree: Folder, module: str, name: str, hops: int = _MOST_HOPS) -> ast.stmt | None:
    """None for one whose parameters cannot be read, such as the result of a call."""
    if not hops or (place := Imports(tree).locate(module)) is None:
        return None
    try:
        code = ast.parse(tree.read(place[1]))
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{place[1]} does not parse: {error}") from None
    for node in ast.walk(code):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return node
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            if isinstance(node, ast.ImportFrom) and (alias.asname or alias.name) == name:
                package = module.split(".")[: None if place[1].endswith("/__init__.py") else -1]
                start = package[: len(package) + 1 - node.level] if node.level else []
                return _definition(tree, ".".join(filter(None, [*start, node.module])), alias.name, hops - 1)
    if not re.search(rf"\b{name}\b|import \*|def __getattr__", ast.unparse(code)):
        raise UsageError(f"{place[1]} does not define {name}")
    return None


def _parameters(function: ast.stmt | None, skipped: int = 0) -> list[Parameter]:
    if not isinstance(function, ast.FunctionDef):
        return [(ast.arg("x"), None)]
    listed, defaults = [*function.args.posonlyargs, *function.args.args], function.args.defaults
    return list(zip(listed, [None] * (len(listed) - len(defaults)) + defaults, strict=True))[skipped:]


def _reference(entry: str, definition: ast.stmt | None) -> str:
    template, built_with, parameters, is_trained = _FUNCTION, [], _parameters(definition), False
    if isinstance(definition, ast.ClassDef):
        methods = {node.name: node for node in definition.body if isinstance(node, ast.FunctionDef)}
        parameters, is_trained = _parameters(methods.get("forward"), "setup_context" not in methods), True
        if not any(ast.unparse(base).endswith("Function") for base in definition.bases):
            template, built_with = _MODULE, _parameters(methods["__init__"], 1) if "__init__" in methods else []
    tensor = f"torch.randn(rows, cols, dtype=dtype{', requires_grad=True' * is_trained})"
    body = template.format(
        parameters=_listed(parameters), built_with=_listed(built_with), module_arguments=_values(built_with, "cols")
    )
    return _REFERENCE.format(entry=entry, body=body, inputs=_values(parameters, tensor))


def _listed(parameters: list[Parameter]) -> str:
    return ", ".join(each.arg if default is None else f"{each.arg}={_literal(default)}" for each, default in parameters)


def _literal(default: ast.expr) -> str:
    is_plain = all(node.id == "torch" for node in ast.walk(default) if isinstance(node, ast.Name))
    return ast.unparse(default) if is_plain else "None"


def _values(parameters: list[Parameter], usual: str) -> str:
    """For those without a default."""

    def guess(each: ast.arg) -> str:
        kind = ast.unparse(each.annotation) if each.annotation else "float" if "eps" in each.arg else ""
        return _BY_ANNOTATION.get(kind, usual)

    return "".join(f"        {guess(each)},  # TODO: {each.arg}\n" for each, default in parameters if default is None)
