"""Uploaded file trees, stored once each under their hash."""

import hashlib

from sqlalchemy.orm import Session

from kernelgate.formats import archives
from kernelgate.formats.source import Source
from kernelgate_app.store.database import insert_new
from kernelgate_app.store.models import SourceTree


def save(session: Session, source: Source) -> str:
    save_all(session, [source])
    return source.digest


def save_all(session: Session, trees: list[Source]) -> None:
    distinct = sorted({source.digest: source.files for source in trees}.items())
    rows = [
        {"digest": digest, "archive": archives.pack(files), "contents": _contents(files)} for digest, files in distinct
    ]
    insert_new(session, SourceTree, rows)


def _contents(files: dict[str, bytes]) -> str:
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(data).digest() for data in files.values()))).hexdigest()


def archive(session: Session, digest: str) -> bytes:
    return session.get_one(SourceTree, digest).archive


def load(session: Session, digest: str, name: str) -> Source:
    return Source(name, archives.unpack(archive(session, digest)))
