"""Uploaded file trees, stored once each under their hash."""

from sqlalchemy.orm import Session

from kernelgate.formats import archives
from kernelgate.formats.source import Source
from kernelgate_app.store.database import insert_if_new
from kernelgate_app.store.models import SourceTree


def save(session: Session, source: Source) -> str:
    insert_if_new(session, SourceTree, digest=source.digest, archive=archives.pack(source.files))
    return source.digest


def save_all(session: Session, trees: list[Source]) -> None:
    """In one order for all, or two batches that share files could each wait for the other."""
    for _, source in sorted({source.digest: source for source in trees}.items()):
        save(session, source)


def archive(session: Session, digest: str) -> bytes:
    return session.get_one(SourceTree, digest).archive


def load(session: Session, digest: str, name: str) -> Source:
    return Source(name, archives.unpack(archive(session, digest)))
