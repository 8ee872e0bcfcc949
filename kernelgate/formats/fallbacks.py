"""Seeing the errors that a submission catches. Where one is this machine's fault, production takes another path."""

import ast
import errno
import sys
import traceback
from importlib.metadata import PackageNotFoundError

import torch

from kernelgate.backends import watch
from kernelgate.formats.loading import describe_error
from kernelgate.model.codes import Reason
from kernelgate.protocol.faults import FaultError

GLOBAL = "_kernelgate_caught"


def caught() -> None:
    """What rewritten code calls first in each handler."""
    if torch.compiler.is_compiling() or (error := sys.exception()) is None:
        return
    if isinstance(error, PackageNotFoundError) or str(getattr(error, "name", "")).endswith("._version"):
        return  # a checkout of a package has no version
    now = watch.current
    fault = describe_error(error, now.root, "it", is_caught=True).fault
    if _could_not_write_for_a_build(error):
        fault.kind, fault.message = Reason.MISSING_PACKAGE, f"it builds in a folder that is read-only here: {error}"
    if fault.kind not in (Reason.NEEDS_GPU, Reason.MISSING_PACKAGE):
        return
    message = f"{fault.message.rstrip('.')}; it catches that, and only its fallback could be checked"
    now.fault = now.fault or FaultError(fault.kind, message, fault.file, fault.line)


def _could_not_write_for_a_build(error: BaseException) -> bool:
    names = {name for frame, _ in traceback.walk_tb(error.__traceback__) for name in frame.f_code.co_names}
    is_refused = isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS)
    return is_refused and bool(names & {"load_inline", "load", "_jit_compile"})


def rewrite(tree: ast.Module) -> None:
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.ExceptHandler):
            node.body.insert(0, ast.copy_location(_notice(), node))
        elif isinstance(node, ast.With) and any("suppress(" in ast.unparse(item) for item in node.items):
            handler = ast.ExceptHandler(None, None, [_notice(), ast.Raise()])
            node.body = [ast.copy_location(ast.Try(node.body, [handler], [], []), node)]


def _notice() -> ast.stmt:
    return ast.Expr(ast.Call(ast.Name(GLOBAL, ast.Load()), [], []))
