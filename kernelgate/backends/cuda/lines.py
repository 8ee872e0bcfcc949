"""From a line of an extension's sources to the line that its author wrote, which is often inside a Python string."""

import functools
from pathlib import Path

_AROUND = 4  # lines that help to tell equal ones apart


class Lines:
    def __init__(self, root: Path, files: dict[str, str]) -> None:
        self._root, self._files = root, files

    @functools.cached_property
    def _scripts(self) -> dict[str, list[str]]:
        paths = sorted(self._root.rglob("*.py"))
        return {str(path.relative_to(self._root)): _stripped(path.read_text(errors="replace")) for path in paths}

    def of(self, file: str, line: int) -> tuple[str, int]:
        if file.startswith("source/") or file not in self._files:
            return file.removeprefix("source/"), line
        built = _stripped(self._files[file])
        near = {at - line + 1: built[at] for at in range(len(built))[max(0, line - 1 - _AROUND) : line + _AROUND]}
        near = {offset: text for offset, text in near.items() if text}
        best, place = 0, (Path(file).name, line)
        for name, script in self._scripts.items():
            for at in range(len(script)):
                alike = (offset for offset, text in near.items() if script[at + offset : at + offset + 1] == [text])
                if (score := sum(len(near[offset]) * (1 + (offset == 0)) for offset in alike)) > best:
                    best, place = score, (name, at + 1)
        return place


def _stripped(text: str) -> list[str]:
    return [line.strip().replace("{{", "{").replace("}}", "}") for line in text.split("\n")]
