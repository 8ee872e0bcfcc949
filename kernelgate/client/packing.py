"""Files as the parts of an upload."""

import os
from collections.abc import Iterator
from pathlib import Path

from kernelgate.formats import archives
from kernelgate.formats.source import Source
from kernelgate.model.errors import BadFileError, UsageError

_BATCH_FILES, _BATCH_BYTES = 100, 2**19  # within the smallest upload limit that a server can have

Files = str | os.PathLike[str] | Source
Upload = tuple[str, bytes]


def batches(uploads: list[Upload]) -> Iterator[list[Upload]]:
    batch, size = list[Upload](), 0
    for upload in uploads:
        if batch and (len(batch) == _BATCH_FILES or size + len(upload[1]) > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(upload)
        size += len(upload[1])
    if batch:
        yield batch


def packed(path: Files) -> Upload:
    if isinstance(path, Source):
        return Path(path.name).name.encode(errors="replace").decode() or "upload", archives.pack(path.files)
    name = Path(path).resolve().name.encode(errors="replace").decode()
    try:
        if Path(path).is_dir():
            return f"{name}.zip", archives.pack(Source.from_path(path).files)
        if name.endswith(".json"):  # its sources may lie beside it
            return name, archives.pack(Source.from_path(path).files)
        with Path(path).open("rb") as file:
            return name, file.read(archives.MAX_UNPACKED_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    except BadFileError as error:
        raise UsageError(str(error)) from None
