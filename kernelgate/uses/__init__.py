"""Ways of calling a kernel. docs/uses.md describes each."""

from kernelgate.uses import default, optional
from kernelgate.uses.base import USES, Facts, Use

__all__ = ["USES", "Facts", "Use", "default", "optional"]
