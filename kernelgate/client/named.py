"""Finding the references that fusions name, for a check on this machine."""

import difflib
import os
import re
from pathlib import Path

from kernelgate.formats.source import Source
from kernelgate.judge.options import Resolver, no_references
from kernelgate.model.errors import UsageError


def resolver(where: str | os.PathLike[str] | None) -> Resolver:
    """`where` is a folder or a server's URL."""
    given = os.fspath(where or os.environ.get("KERNELGATE_REFERENCES") or os.environ.get("KERNELGATE_URL") or "")
    if given.startswith(("http://", "https://")):
        return lambda title: _from_server(given, title)
    if where and not Path(given).is_dir():
        raise UsageError(f"references: {given} is neither a folder nor an http:// or https:// URL")
    return (lambda title: _from_folder(Path(given), title)) if given else no_references


def _from_server(url: str, title: str) -> Source:
    from kernelgate.client.http import Client

    with Client(url) as client:
        return client._reference_source(title)


def _from_folder(folder: Path, title: str) -> Source:
    """`name@2.py` or `name@2/`; for a bare name the highest version; and else `name.py` or `name/`."""
    name, _, version = title.partition("@")
    try:
        entries = {path.name.removesuffix(".py"): path for path in sorted(folder.iterdir())}
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from None
    versions = [int(found[1]) for entry in entries if (found := re.fullmatch(rf"{re.escape(name)}@([1-9]\d*)", entry))]
    wanted = title if version or not versions else f"{name}@{max(versions)}"
    # Among numbered files, a missing number is a mistake and not a reason to take the unnumbered one.
    if (path := entries.get(wanted) or (None if versions else entries.get(name))) is None:
        hint = "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(wanted, entries, 1))
        raise UsageError(f"{folder} holds no {wanted}.py or {wanted}/{hint}")
    return Source(str(path), Source.of_reference(path).files)
