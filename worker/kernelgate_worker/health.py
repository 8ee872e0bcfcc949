"""Whether this worker could judge anything at all."""

import tempfile

from kernelgate.judge.pipeline import Judge
from kernelgate.model.errors import KernelgateError
from kernelgate.model.settings import MIB
from kernelgate.model.text import printable

_PROBE_BYTES = 16 * MIB  # as much as an upload may be by default
_MOST_CHARS = 500


def trouble(judge: Judge) -> str | None:
    try:
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_PROBE_BYTES))
    except OSError as error:
        return f"it cannot write to {tempfile.gettempdir()}: {error.strerror}"[:_MOST_CHARS]
    try:
        judge.environment()
    except (OSError, KernelgateError) as error:
        return str(printable(f"it cannot start a sandbox: {error}"))[:_MOST_CHARS]
    return None
