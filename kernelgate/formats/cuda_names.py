"""Running code that only names CUDA on a CPU. Its syntax tree is rewritten, so torch itself stays as it is."""

import ast
import contextlib
import re
from typing import Any

import torch

GLOBAL = "_kernelgate_cuda"

_DEVICE = re.compile(r"cuda(:\d+)?")
_GPU_WORD = re.compile(r"triton(\.\w+)*|cuda(:\d*)?|is_cuda|cuda_sources")
_WITHOUT_EFFECT = ("synchronize", "set_device", "empty_cache", "manual_seed", "manual_seed_all")


class StandIns:
    """What rewritten code calls."""

    @staticmethod
    def is_cuda(value: Any) -> Any:
        return isinstance(value, torch.Tensor) or value.is_cuda

    @staticmethod
    def cuda(value: Any, /, *args: Any, **kwargs: Any) -> Any:
        return value if isinstance(value, (torch.Tensor, torch.nn.Module)) else value.cuda(*args, **kwargs)

    @staticmethod
    def nothing(*args: Any, **kwargs: Any) -> None:
        pass

    @staticmethod
    def is_available() -> bool:
        return True

    @staticmethod
    def device_count() -> int:
        return 1

    @staticmethod
    def current_device() -> str:
        return "cpu"

    @staticmethod
    def device(*args: Any, **kwargs: Any) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    @staticmethod
    def autocast(enabled: bool = True, dtype: torch.dtype = torch.float16, **_: Any) -> torch.autocast:
        return torch.autocast("cpu", dtype, enabled)


def redirect(tree: ast.Module, *, prefer_gpu: bool) -> bool:
    """Whether it changed anything. With `prefer_gpu`, code that asks whether there is a GPU hears yes."""
    naming = _Naming(prefer_gpu)
    naming.visit(tree)
    return naming.changed


def tests_for_a_cpu(tree: ast.Module) -> list[ast.Constant | ast.Attribute]:
    """Where code chooses a path by whether a tensor is on the CPU. Call it before `redirect`, which adds such names."""
    found: list[ast.Constant | ast.Attribute] = []
    for node in _outside_assertions(tree):
        if isinstance(node, ast.Attribute) and node.attr == "is_cpu":
            found.append(node)
        elif isinstance(node, ast.Compare) and any("dev" in _dotted(part).lower() for part in ast.walk(node)):
            found += [part for part in ast.walk(node) if isinstance(part, ast.Constant) and part.value == "cpu"]
        elif isinstance(node, ast.Dict) and any(key and _is_text(key, "cuda") for key in node.keys):
            found += [key for key in node.keys if isinstance(key, ast.Constant) and key.value == "cpu"]
    return found


def take_other_path(test: ast.Constant | ast.Attribute) -> None:
    """It then asks for the meta device, which no input is on."""
    if isinstance(test, ast.Constant):
        test.value = "meta"
    else:
        test.attr = "is_meta"


def names_a_gpu(tree: ast.Module) -> bool:
    def words(node: ast.AST) -> list[object]:
        return [getattr(node, field, None) for field in ("id", "attr", "name", "module", "arg", "value")]

    return any(isinstance(word, str) and _GPU_WORD.fullmatch(word) for node in ast.walk(tree) for word in words(node))


def defines_triton_kernels(tree: ast.Module) -> bool:
    decorators = [each for node in ast.walk(tree) for each in getattr(node, "decorator_list", [])]
    return any(_dotted(getattr(each, "func", each)) == "triton.jit" for each in decorators)


def _is_text(node: ast.AST, text: str) -> bool:
    return isinstance(node, ast.Constant) and node.value == text


def _outside_assertions(tree: ast.Module) -> list[ast.AST]:
    asserted = {id(part) for node in ast.walk(tree) if isinstance(node, ast.Assert) for part in ast.walk(node)}
    return [node for node in ast.walk(tree) if id(node) not in asserted]


class _Naming(ast.NodeTransformer):
    def __init__(self, prefer_gpu: bool) -> None:
        self.changed = False
        self._replaced = {f"torch.cuda.{name}": "nothing" for name in _WITHOUT_EFFECT}
        self._replaced |= {f"torch.cuda.{name}": name for name in ("current_device", "device")}
        self._replaced |= {"torch.cuda.amp.autocast": "autocast"}
        self._replaced |= {f"torch.cuda.{name}": name for name in ("is_available", "device_count") if prefer_gpu}

    def _instead(self, old: ast.AST, new: ast.expr) -> ast.expr:
        self.changed = True
        return ast.copy_location(new, old)

    @staticmethod
    def _stand_in(name: str) -> ast.Attribute:
        return ast.Attribute(ast.Name(GLOBAL, ast.Load()), name, ast.Load())

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        is_device = isinstance(node.value, str) and _DEVICE.fullmatch(node.value)
        return self._instead(node, ast.Constant("cpu")) if is_device else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        is_device = len(node.values) == 2 and _is_text(node.values[0], "cuda:")
        return self._instead(node, ast.Constant("cpu")) if is_device else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        if node.attr == "is_cuda":
            return self._instead(node, ast.Call(self._stand_in("is_cuda"), [node.value], []))
        name = self._replaced.get(_dotted(node))
        return self._instead(node, self._stand_in(name)) if name else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "cuda":
            return self._instead(node, ast.Call(self._stand_in("cuda"), [node.func.value, *node.args], node.keywords))
        if _dotted(node.func) == "getattr" and len(node.args) > 1 and _is_text(node.args[1], "is_cuda"):
            node.args[1] = self._instead(node.args[1], ast.Constant("is_cpu"))
        return node


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
