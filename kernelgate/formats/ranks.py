"""The numbers of ranks that a submission asks for. They are read from its text, since importing it needs them."""

import re
from collections.abc import Mapping

from kernelgate.model.codes import FindingKind
from kernelgate.model.settings import LIBRARY
from kernelgate.protocol.collectives import MOST_RANKS
from kernelgate.protocol.faults import FaultError

_DECLARED = re.compile(rb"^RANKS\s*(?::[^=\n]+)?=\s*([\[(][\d,\s]*[\])]|\d+\s*$)", re.MULTILINE)
_DISTRIBUTED = re.compile(rb"torch\.distributed|import\s+distributed|DistributedDataParallel")


def declared(files: Mapping[str, bytes], entry: str | None = None) -> list[int]:
    """In code that never names torch.distributed, RANKS means something else, such as the ranks of an adapter."""
    scripts = {path: text for path, text in files.items() if path.endswith(".py")}
    if not any(map(_DISTRIBUTED.search, scripts.values())):
        return []
    module = f"{(entry or '').partition(':')[0].replace('.', '/')}.py"
    for path in sorted(scripts, key=lambda path: (not f"/{path}".endswith(f"/{module}"), path.startswith(LIBRARY))):
        if found := _DECLARED.search(text := re.sub(rb"#.*", b"", scripts[path])):
            counts = sorted({int(digits[:9]) for digits in re.findall(rb"\d+", found[1])})
            if not counts or not 1 <= counts[0] <= counts[-1] <= MOST_RANKS:
                line = text[: found.start()].count(b"\n") + 1
                raise FaultError(FindingKind.OVER_LIMIT, f"RANKS must list numbers from 1 to {MOST_RANKS}", path, line)
            return counts
    return []
