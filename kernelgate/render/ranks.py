"""What ranks send each other, in words."""

from kernelgate.model.ranks import Communication
from kernelgate.render.kernels import describe_bytes


def _collectives(each: Communication) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in each.collectives.items()) or "no collectives"


def _sent(each: Communication) -> str:
    least, most = (describe_bytes(extreme(each.sent_bytes)) for extreme in (min, max))
    return most if least == most else f"{least} to {most}"


def described(each: Communication) -> str:
    return f"at {each.point}: {_collectives(each)}; each rank sends {_sent(each)}"


def changes(now: list[Communication], earlier: list[Communication]) -> list[str]:
    """A line for each number of ranks that both ran on, where they differ."""
    pairs = [(new, old) for new in now for old in earlier if (new.ranks, new.point) == (old.ranks, old.point)]
    return [
        f"{new.ranks} ranks: {_collectives(old)} -> {_collectives(new)}; each sends {_sent(old)} -> {_sent(new)}"
        for new, old in pairs
        if new != old
    ]
