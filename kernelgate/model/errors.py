"""The exceptions that callers can meet. A verdict is never an exception."""


class KernelgateError(Exception):
    """The base of every error that kernelgate raises on purpose."""


class UsageError(KernelgateError):
    """An argument, setting or path cannot be used."""


class BadFileError(KernelgateError):
    """A file is empty, binary, too large or an unsafe archive."""


class SandboxError(KernelgateError):
    """The fork server or a sandbox could not start."""


class ServiceError(KernelgateError):
    """A server refused a request, or could not be reached (`status` is then None)."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch raises a plain RuntimeError for it."""
    return isinstance(error, MemoryError) or any(
        words in str(error) for words in ("can't allocate memory", "out of memory")
    )
