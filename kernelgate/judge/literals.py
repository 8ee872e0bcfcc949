"""The integers that a submission's code spells out, and copies of it in which they are others."""

import re
from collections.abc import Collection, Mapping

from kernelgate.formats.source import Source

_CODE = (".py", ".cu", ".cuh", ".cpp", ".cc", ".cxx", ".c", ".h", ".hpp", ".json")
_INTEGER = r"(?<![\w.])(?:(?:1 ?<< ?|2 ?\*\* ?)\d\d?|\d[\d_]{0,23})(?=(?:\.0*)?f?(?![\w.]))"
_NUMBER = re.compile(_INTEGER)
_BOUND = re.compile(rf"(?:(?<=[^<>-][<>] )|(?<=[^<>-][<>])|(?<=[<>]= )|(?<=[<>]=)){_INTEGER}|{_INTEGER}(?= ?[<>][^<>])")
_EQUALITY = re.compile(r"(?m)^(?!\s*assert\b).*([=!]=| in [(\[{]).*$")
_BRANCH = re.compile(r"(?m)^.*\b(el)?if\b.*$")


def numbers_in(text: str) -> list[int]:
    return [_value(found.group()) for found in _NUMBER.finditer(text)]


def _value(spelling: str) -> int:
    power = re.search(r"[<*] ?(\d+)$", spelling)
    return 2 ** int(power[1]) if power else int(spelling.replace("_", ""))


class Literals:
    """`resized` are globals whose own copies in the code are replaced anyway."""

    def __init__(self, source: Source, resized: Collection[str]) -> None:
        self._source = source
        # Latin-1 keeps every byte.
        self._texts = {path: data.decode("latin-1") for path, data in source.files.items() if path.endswith(_CODE)}
        ignored = rf"(?m)#(?!define).*|^({'|'.join(map(re.escape, resized))})\b[\w, =]*=.*$"
        code = re.sub(ignored, "", "\n".join(self._texts.values()))
        self.builds_extensions = "cpp_extension" in code
        self.all = set(numbers_in(code))
        self.compared = {number for line in _EQUALITY.finditer(code) for number in numbers_in(line.group())}
        branches = "\n".join(line.group() for line in _BRANCH.finditer(code))
        self.bounds = {_value(found.group()) for found in _BOUND.finditer(branches)}

    def copy(self, numbers: Mapping[int, int], *, only_bounds: bool = False) -> Source:
        def other(found: re.Match[str]) -> str:
            return str(numbers.get(_value(found.group()), found.group()))

        def replaced(text: str) -> str:
            if only_bounds:
                return _BRANCH.sub(lambda line: _BOUND.sub(other, line.group()), text)
            return _NUMBER.sub(other, text)

        changed = {path: replaced(text).encode("latin-1") for path, text in self._texts.items()}
        return Source(self._source.name, self._source.files | changed)
