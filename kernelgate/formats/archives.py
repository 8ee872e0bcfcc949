"""Reading zip and tar archives in memory, within limits, and never through the file system."""

import contextlib
import gzip
import io
import lzma
import stat
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from kernelgate.model.errors import BadFileError

MAX_FILES = 10_000
MAX_UNPACKED_BYTES = 64 * 2**20
MAX_PATH_BYTES = 240
_MAX_MEMBERS = 10 * MAX_FILES  # folders and litter count here
_LITTER = {"__pycache__", "__MACOSX", "node_modules"}
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError)


def is_archive(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"PK\x05\x06", b"\x1f\x8b")) or data[257:263] in (b"ustar\0", b"ustar ")


def is_litter(name: str) -> bool:
    """Hidden files (.git, .env, .venv) and caches are never part of a kernel."""
    return name.startswith(".") or name in _LITTER


def check_size(files: int, size: int) -> None:
    if files > MAX_FILES:
        raise BadFileError(f"it holds more than {MAX_FILES} files")
    if size > MAX_UNPACKED_BYTES:
        raise BadFileError(f"it holds more than {MAX_UNPACKED_BYTES // 2**20} MiB")


def unpack(data: bytes) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    size = 0
    try:
        for count, (name, stream) in enumerate(_zip_members(data) if data.startswith(b"PK") else _tar_members(data)):
            if count > _MAX_MEMBERS:
                raise BadFileError(f"it holds more than {_MAX_MEMBERS} entries")
            if stream is None or (path := safe_path(name)) is None:
                continue
            if path in files:
                raise BadFileError(f"it holds {path!r} twice")
            files[path] = stream.read(MAX_UNPACKED_BYTES - size + 1)
            size += len(files[path])
            check_size(len(files), size)
    except (*_DAMAGE, RuntimeError) as error:  # zipfile raises RuntimeError for a password or an unknown method
        raise BadFileError(f"the archive cannot be read: {error}") from None
    folders = {path[:at] for path in files for at, char in enumerate(path) if char == "/"}
    if clash := folders & files.keys():
        raise BadFileError(f"it holds {min(clash)!r} both as a file and as a folder")
    return files


def pack(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def safe_path(name: str) -> str | None:
    name = name.replace("\\", "/")
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise BadFileError(f"the path {name!r} leads out of the archive")
    if any(map(is_litter, parts)):
        return None
    path = unicodedata.normalize("NFC", "/".join(parts))  # macOS writes an accent apart from its letter
    is_printable = all(char.isprintable() or unicodedata.category(char) == "Zs" for char in path)
    if not parts or not is_printable or len(path.encode()) > MAX_PATH_BYTES:
        raise BadFileError(f"the path {name[:80]!r} is empty, unprintable or over {MAX_PATH_BYTES} bytes")
    return path


def _refuse_special(name: str) -> None:
    if safe_path(name) is not None:
        raise BadFileError(f"{name!r} is a link or a device; an archive may hold only files and folders")


def _name_of(member: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 without setting the flag for it."""
    with contextlib.suppress(UnicodeError):
        return member.filename if member.flag_bits & 0x800 else member.filename.encode("cp437").decode()
    return member.filename


def _zip_members(data: bytes) -> Iterator[tuple[str, IO[bytes] | None]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                _refuse_special(member.filename)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # zipfile cannot bound what the other methods expand to.
                raise BadFileError(f"{member.filename!r} is compressed by a method other than deflate")
            yield _name_of(member), None if member.filename.endswith(("/", "\\")) else archive.open(member)


def _tar_members(data: bytes) -> Iterator[tuple[str, IO[bytes] | None]]:
    if data.startswith(b"\x1f\x8b"):
        limit = MAX_UNPACKED_BYTES + 2048 * _MAX_MEMBERS  # room for headers and padding
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
        if len(data) > limit:
            check_size(0, len(data))
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for member in archive:
            if not member.isdir() and not member.isfile():
                _refuse_special(member.name)
            yield member.name, archive.extractfile(member) if member.isfile() else None
