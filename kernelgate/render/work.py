"""What did the work, in words."""

from kernelgate.model.work import OWN, Part, Work

_MOST_NAMED = 8
_LANGUAGES = {"triton": "Triton", "cuda": "CUDA", "c++": "C++"}


def rows(work: Work) -> list[tuple[str, str]]:
    total_ms = sum(part.time_ms or 0 for part in work.parts)

    def shares(part: Part) -> str:
        flow = f"{part.share:.0%}" if part.share else "only copies" if part.role == "copies" else "unused"
        return flow + (f", {part.time_ms / total_ms:.0%} of the time" if part.time_ms else "")

    def listed(texts: list[str]) -> str:
        return ", ".join(texts[:_MOST_NAMED]) + (f" and {len(texts) - _MOST_NAMED} more" if texts[_MOST_NAMED:] else "")

    own = [f"{part.name} ({_LANGUAGES[part.language]}, {shares(part)})" for part in work.own]
    others = [f"{part.name} ({shares(part)})" for part in work.parts if part.language not in OWN and part.share]
    found = [("own kernels", listed(own) or "none"), ("also computed by" if own else "computed by", listed(others))]
    found.append(("no real work", work.why_not or "" if work.own_share != sum(part.share for part in work.own) else ""))
    return [(label, text) for label, text in found if text]
