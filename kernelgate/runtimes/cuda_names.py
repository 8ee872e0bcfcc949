"""Running code that only names CUDA on a CPU. Its syntax tree is rewritten, so torch itself stays as it is."""

import ast
import contextlib
import re
from typing import Any

import torch

GLOBAL = "_kernelgate_cuda"

_DEVICE = re.compile(r"cuda(:\d+)?")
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
    def current_device() -> str:
        return "cpu"

    @staticmethod
    def device(*args: Any, **kwargs: Any) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    @staticmethod
    def autocast(enabled: bool = True, dtype: torch.dtype = torch.float16, **_: Any) -> torch.autocast:
        return torch.autocast("cpu", dtype, enabled)


def rewrite(tree: ast.Module, *, prefer_gpu: bool) -> bool:
    """Whether it changed anything. With `prefer_gpu`, code that has a path for each device takes the GPU's."""
    naming = _Naming(prefer_gpu)
    tests = [node for node in _outside_assertions(tree) if _compares_a_device(node)] if prefer_gpu else []
    cpu_names = [name for test in tests for name in ast.walk(test) if _is_text(name, "cpu")]
    naming.visit(tree)
    has_triton = any(isinstance(node, ast.Name) and node.id == "triton" for node in ast.walk(tree))
    if not (naming.changed or has_triton):
        return False
    for name in cpu_names:
        assert isinstance(name, ast.Constant)
        name.value = "meta"  # a device that no input is on
    return naming.changed or bool(cpu_names)


def _is_text(node: ast.AST, text: str) -> bool:
    return isinstance(node, ast.Constant) and node.value == text


def _compares_a_device(node: ast.AST) -> bool:
    parts = ast.walk(node) if isinstance(node, ast.Compare) else []
    return any(isinstance(part, ast.Attribute) and part.attr == "device" for part in parts)


def _outside_assertions(tree: ast.Module) -> list[ast.AST]:
    asserted = {id(part) for node in ast.walk(tree) if isinstance(node, ast.Assert) for part in ast.walk(node)}
    return [node for node in ast.walk(tree) if id(node) not in asserted]


class _Naming(ast.NodeTransformer):
    def __init__(self, prefer_gpu: bool) -> None:
        self.changed = False
        self._replaced = {f"torch.cuda.{name}": "nothing" for name in _WITHOUT_EFFECT}
        self._replaced |= {f"torch.cuda.{name}": name for name in ("current_device", "device")}
        self._replaced |= {"torch.cuda.amp.autocast": "autocast"}
        self._replaced |= {"torch.cuda.is_available": "is_available"} if prefer_gpu else {}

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
