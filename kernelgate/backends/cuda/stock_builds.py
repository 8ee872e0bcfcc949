"""Extensions that run as they are: CUDA on a GPU, and plain C++. They too are built in a sandbox of their own."""

import inspect
import os
from pathlib import Path
from unittest import mock

from torch.utils import cpp_extension

from kernelgate.backends.builds import CompilerError
from kernelgate.protocol.builds import BuildExtension


def library(request: BuildExtension, folder: Path) -> Path:
    """By torch's own rules. It is not loaded here."""
    for name, text in request.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", f"{request.arch // 10}.{request.arch % 10}")
    torchs_own = inspect.unwrap(cpp_extension._jit_compile)  # ours would ask the judge for this very build
    try:
        with mock.patch.multiple(cpp_extension, _jit_compile=torchs_own, _import_module_from_library=mock.DEFAULT):
            cpp_extension.load(
                request.name,
                [str(folder / source) for source in request.sources],
                request.flags,
                request.cuda_flags,
                extra_ldflags=request.link_flags,
                build_directory=str(folder),
                with_cuda=request.with_cuda,
            )
    except Exception as error:
        raise CompilerError(str(error)[:300]) from None
    return folder / f"{request.name}.so"
