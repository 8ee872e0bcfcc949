"""Collecting the files of a peer's problem or solution, which lie scattered, into one tree. No code runs here."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path

from kernelgate.formats import archives
from kernelgate.formats.peers import documents
from kernelgate.formats.peers.documents import DEFINITION_FILE, SOLUTION_FILE, TASK_FILE, WORKLOAD_FILE
from kernelgate.model.errors import BadFileError

REFERENCE_FILE = "reference.py"
Files = dict[str, bytes]
Read = Callable[[str], bytes | None]  # by a path from the document's folder

# A document is somebody else's, so it may name only these kinds of file, and only this far above itself.
_LEVELS_UP = {".py": 2, ".jsonl": 2, ".safetensors": 2}
_HARNESS_FILES = ("eval.py", "submission.py")


def from_disk(path: Path) -> Files | None:
    """None unless `path` is a problem's folder or one of the documents."""
    if path.is_dir():
        path = next((path / name for name in (TASK_FILE, DEFINITION_FILE) if (path / name).is_file()), path)
    if not (path.name == TASK_FILE or path.suffix == ".json") or not path.is_file():
        return None

    def read(relative: str) -> bytes | None:
        if not (found := path.parent / relative).is_file():
            return None
        with found.open("rb") as file:
            return file.read(archives.MAX_UNPACKED_BYTES + 1)

    return _gather(path.name, read, path.resolve().parent.name)


def problem_in(files: Files) -> Files | None:
    """The problem in an upload, if it holds one. What this returns comes out of it unchanged."""
    documents_at = [path for path in files if posixpath.basename(path) in (TASK_FILE, DEFINITION_FILE)]
    found = [path for path in documents_at if is_problem(path, files[path])] or [*_json_files(files, "definition")]
    if len(found) > 1:
        raise BadFileError(f"it holds {len(found)} problems, such as {found[0]} and {found[1]}")
    return _gather_within(files, found[0]) if found else None


def solution_in(files: Files) -> Files | None:
    found = [path for path in _json_files(files, "solution") if path.count("/") <= 1]
    if len(found) > 1:
        raise BadFileError(f"it holds {len(found)} solutions, such as {found[0]} and {found[1]}")
    return _gather_within(files, found[0]) if found else None


def is_problem(path: str, data: bytes) -> bool:
    """A reference of our own may well keep an unrelated file of that name."""
    if path.endswith(TASK_FILE):
        return b"@SUBMISSION@" in data
    return path in _json_files({path: data}, "definition")


def _json_files(files: Files, kind: str) -> Iterator[str]:
    for path, data in files.items():
        if path.endswith(".json"):
            with contextlib.suppress(BadFileError):
                if documents.kind_of(documents.read_json(data, path)) == kind:
                    yield path


def _gather_within(files: Files, path: str) -> Files | None:
    folder, name = posixpath.split(path)
    return _gather(name, lambda relative: files.get(posixpath.normpath(posixpath.join(folder, relative))), folder)


def _gather(name: str, read: Read, folder: str) -> Files | None:
    data = read(name) or b""
    if name == TASK_FILE:
        return _task(data, read) if is_problem(name, data) else None
    found = documents.read_json(data, name)
    if documents.kind_of(found) == "solution":
        return _solution(documents.checked(documents.Solution, found, name), read)
    if documents.kind_of(found) == "definition":
        code = documents.checked(documents.Definition, found, name).reference
        own = {DEFINITION_FILE: data, REFERENCE_FILE: code.encode(errors="replace")}
        return own | _workloads(name.removesuffix(".json"), posixpath.basename(folder), read)
    return None


def _task(data: bytes, read: Read) -> Files:
    files = {TASK_FILE: data}
    for file in documents.read_task(data).files:
        if file.name in _HARNESS_FILES or file.source == "@SUBMISSION@":
            continue
        name = _inside(file.name)
        if (content := _first(read, [file.source, name])) is None:
            raise BadFileError(f"{TASK_FILE} names {file.source}, which is missing or out of reach")
        _add(files, name, content)
    if REFERENCE_FILE not in files:
        raise BadFileError(f"{TASK_FILE} lists no {REFERENCE_FILE}")
    return files


def _workloads(stem: str, group: str, read: Read) -> Files:
    """Beside the definition, or where FlashInfer's trace sets keep them."""
    places = [f"{stem}.jsonl", f"../../workloads/{group}/{stem}.jsonl", f"../workloads/{stem}.jsonl", WORKLOAD_FILE]
    if (data := _first(read, places)) is None:
        raise BadFileError(f"the definition has no workloads; they belong in {WORKLOAD_FILE} beside it")
    files = {WORKLOAD_FILE: data}
    origins = [origin for workload in documents.read_workloads(data) for origin in workload.inputs.values()]
    for path in sorted({_inside(origin.path) for origin in origins if origin.type == "safetensors"}):
        if (content := _first(read, [path, f"../{path}", f"../../{path}", posixpath.basename(path)])) is None:
            raise BadFileError(f"a workload names {path}, which is missing")
        if content.startswith(b"version https://git-lfs"):
            raise BadFileError(f"{path} is only a Git LFS pointer; run `git lfs pull` in its repository")
        _add(files, path, content)
    return files


def _solution(solution: documents.Solution, read: Read) -> Files:
    files: Files = {}
    for source in solution.sources:
        source.path = _inside(source.path)
        content = source.content.encode(errors="replace") if source.content else read(source.path)
        if content is None and source.content is None:
            raise BadFileError(f"the solution names {source.path}, which has no content and is missing")
        _add(files, source.path, content or b"")
        source.content = None
    if (entry := _inside(solution.spec.entry_point.partition("::")[0])) not in files:
        raise BadFileError(f"the solution's entry point is in {entry}, which is not among its sources")
    return files | {SOLUTION_FILE: solution.model_dump_json(indent=2, exclude_none=True).encode()}


def _first(read: Read, paths: list[str]) -> bytes | None:
    for path in map(posixpath.normpath, paths):
        parts = path.split("/")
        is_near = parts.count("..") <= _LEVELS_UP.get(posixpath.splitext(path)[1], 0) and not path.startswith("/")
        is_hidden = any(part != ".." and archives.is_litter(part) for part in parts)
        if is_near and not is_hidden and path.isprintable() and (content := read(path)) is not None:
            return content
    return None


def _inside(path: str) -> str:
    if (safe := archives.safe_path(path)) is None:
        raise BadFileError(f"the path {path!r} is hidden")
    return safe


def _add(files: Files, path: str, content: bytes) -> None:
    files[path] = content
    archives.check_size(len(files), sum(map(len, files.values())))
    if clash := [other for other in files if other.startswith(f"{path}/") or path.startswith(f"{other}/")]:
        raise BadFileError(f"it names {min(path, clash[0])!r} both as a file and as a folder")
