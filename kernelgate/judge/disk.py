"""Reference work, builds and passes, kept between runs. An entry is a message as on the channel, never a pickle."""

import contextlib
import functools
import hashlib
import os
import platform
import re
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from kernelgate.model.settings import MIB, JudgeSettings
from kernelgate.protocol.handles import Handle, as_array, values_in, with_values
from kernelgate.sandbox import toolchain
from kernelgate.sandbox.channel import Channel, ChannelClosedError, GarbledMessageError

MOST_ENTRY_BYTES = 64 * MIB
_ENDING = ".entry"
# The parts of kernelgate that an entry depends on.
_ALL = ("**/*.py", "**/*.h", "**/*.cpp")
_BUILDING = (
    *("backends/**/*build*.py", "backends/cuda/preludes.py", "backends/cuda/diagnostics.py"),
    *("backends/**/*.h", "backends/**/*.cpp"),
)


class _File:
    """With the two methods of a socket that a channel uses."""

    def __init__(self, file: Any) -> None:
        self.send, self.recv_into = file.write, file.readinto


class Disk:
    """A folder that cannot be used only makes runs slower."""

    def __init__(self, settings: JudgeSettings, compilers: str | None = None) -> None:
        """Builds depend on the versions of their `compilers`, and on no setting."""
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._folder, self._most_bytes = settings.cache_dir or home / "kernelgate", settings.cache_mb * MIB
        passed_on = ("CUDA_VISIBLE_DEVICES", *toolchain.VARIABLES, *settings.passed_on)
        extra = [_stamp(path) for folder in settings.extra_folders for path in sorted(Path(folder).rglob("*"))]
        self._conditions = repr(
            [
                _software(_BUILDING if compilers else _ALL),
                compilers or settings,
                [*map(os.environ.get, passed_on)],
                extra,
            ]
        ).encode()
        self._conditions = hashlib.sha256(self._conditions).digest()

    def get(self, key: object) -> dict[str, Any] | None:
        path = self.file(key)
        with contextlib.suppress(OSError, ChannelClosedError, GarbledMessageError), path.open("rb") as file:
            os.utime(path)
            return _channel(file).receive()
        return None

    def put(self, key: object, message: dict[str, Any]) -> None:
        held = list(values_in(message))
        on_a_gpu = any(isinstance(values, Handle) and values.buffer.on_device for values in held)
        if on_a_gpu or sum(values.nbytes for values in held) >= min(MOST_ENTRY_BYTES, self._most_bytes // 4):
            return
        with contextlib.suppress(OSError), self.writing(self.file(key)) as file:
            _channel(file).send(with_values(message, as_array))

    @contextlib.contextmanager
    def writing(self, path: Path) -> Iterator[IO[bytes]]:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, suffix=_ENDING, delete=False) as file:
            yield file
        Path(file.name).replace(path)

    def trim(self) -> None:
        """The least recently used entries go first."""
        with contextlib.suppress(OSError):
            paths = (path for path in self._folder.iterdir() if path.suffix in (_ENDING, ".gch"))
            entries = sorted(((path.stat(), path) for path in paths), key=lambda entry: entry[0].st_mtime)
            excess = sum(facts.st_size for facts, _ in entries) - self._most_bytes
            while excess > 0:
                facts, path = entries.pop(0)
                path.unlink(missing_ok=True)
                excess -= facts.st_size

    def file(self, key: object, ending: str = _ENDING) -> Path:
        return self._folder / f"{hashlib.sha256(self._conditions + repr(key).encode()).hexdigest()}{ending}"


def _channel(file: Any) -> Channel:
    link: Any = _File(file)
    return Channel(link, MOST_ENTRY_BYTES)


def _stamp(path: Path) -> object:
    return path.is_file() and (str(path), path.stat().st_size, path.stat().st_mtime_ns)


@functools.cache
def _software(own: tuple[str, ...]) -> str:
    """All else that a result depends on: kernelgate's own code, the installed packages, and the hardware."""
    whole = hashlib.sha256(platform.python_version().encode())
    for path in _described_in(own):
        with contextlib.suppress(OSError):
            whole.update(path.read_bytes())
    with contextlib.suppress(OSError):
        whole.update(repr(re.findall(r"(?m)^(?:model name|flags).*", Path("/proc/cpuinfo").read_text())[:2]).encode())
    return whole.hexdigest()


def _described_in(own: tuple[str, ...]) -> Iterator[Path]:
    yield from sorted(path for pattern in own for path in Path(__file__).parents[1].glob(pattern))
    for folder in (*site.getsitepackages(), site.getusersitepackages()):
        yield from sorted(Path(folder).glob("*.dist-info/RECORD"))  # it has the hash of each file
    yield from (Path("/proc/driver/nvidia/version"), *sorted(Path("/proc/driver/nvidia/gpus").glob("*/information")))
