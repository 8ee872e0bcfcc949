"""Refusals that the store raises, and that the API and the pages turn into answers."""

import math

from kernelgate.model.errors import KernelgateError


class RefusedError(KernelgateError):
    def __init__(self, status: int, detail: str, *, retry_after_s: float | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = {} if retry_after_s is None else {"Retry-After": str(max(1, math.ceil(retry_after_s)))}
