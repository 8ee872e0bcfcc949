"""Refusals that the store raises, and that the API and the pages turn into answers."""

from kernelgate.errors import KernelgateError


class RefusedError(KernelgateError):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status
