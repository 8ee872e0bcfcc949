"""GPU MODE's `#!POPCORN` lines, which say where a submission goes."""

import re
from dataclasses import dataclass, field

from kernelgate.model.errors import UsageError

_DIRECTIVE = re.compile(r"(?:#|//)!POPCORN\b(.*)")


@dataclass
class Directives:
    leaderboard: str | None = None
    gpus: list[str] = field(default_factory=list)

    def hardware_among(self, slugs: list[str]) -> str | None:
        """The first slug that has one of the GPUs as a word: `H100` fits `nvidia-h100-80gb-hbm3`."""
        return next((slug for gpu in self.gpus for slug in slugs if gpu.lower() in slug.split("-")), None)


def read_directives(name: str, code: bytes) -> Directives:
    """Only the comments that open the file count."""
    found: dict[str, list[str]] = {}
    for line in code.decode("utf-8-sig", errors="replace").splitlines():
        if not line.startswith(("#", "//")):
            break
        if directive := _DIRECTIVE.match(line):
            key, *words = directive[1].split() or [""]
            key = "gpu" if key.lower() == "gpus" else key.lower()
            if key not in ("leaderboard", "gpu") or not words or (key == "leaderboard" and len(words) > 1):
                raise UsageError(f"{name}: {line[:100]!r} is neither `leaderboard NAME` nor `gpu NAME...`")
            if key in found:
                raise UsageError(f"{name} has the directive {key} twice")
            found[key] = words
    return Directives(found["leaderboard"][0] if "leaderboard" in found else None, found.get("gpu", []))
