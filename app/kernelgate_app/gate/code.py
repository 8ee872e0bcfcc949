"""A reference or a submission, with all of the repository's own code that it imports."""

from dataclasses import dataclass

from kernelgate.formats import archives
from kernelgate.formats.source import LIBRARY, Source
from kernelgate.model.errors import BadFileError
from kernelgate_app.gate import imports, trees
from kernelgate_app.gate.imports import INIT, Imports
from kernelgate_app.gate.trees import Tree

_FORWARDING = "import importlib\nimport sys\n\nsys.modules[__name__] = importlib.import_module({!r})\n"


@dataclass(frozen=True)
class Code:
    tree: Tree
    top: str  # a file or a folder
    entry: str | None = None
    is_reference: bool = False

    @property
    def _module(self) -> str | None:
        """The name under which a submission that is one file of a package is imported."""
        root = imports.root_of(self.tree, self.top)
        name = imports.module_name(self.top, root)
        is_inside = self.top.endswith(".py") and root != imports.parent(self.top)
        return name if is_inside and not self.is_reference and all(map(str.isidentifier, name.split("."))) else None

    def imported(self) -> dict[str, str]:
        """The repository's path for each file, by its path below its import root."""
        tree, own = self.tree, [path for path in self.tree.under(self.top) if path.endswith(".py")]
        is_plain_folder = (names := tree.names(self.top)) and INIT not in names
        roots = [self.top] if is_plain_folder else [imports.root_of(tree, self.top)]
        modules = [self._module or (self.entry or "").partition(":")[0]]
        return Imports(tree, roots).follow([(imports.root_of(tree, path), path) for path in own], modules)

    def load(self) -> tuple[Source, dict[str, str]]:
        """With the repository's path for each file. Raises `BadFileError`."""
        source, origins = trees.load(self.tree, self.top)
        if self.is_reference:
            source = source.as_reference()
        elif module := self._module:
            source, origins = Source(source.name, {"submission.py": _FORWARDING.format(module).encode()}), {}
        library = {
            f"{LIBRARY}/{inside}": path for inside, path in self.imported().items() if origins.get(inside) != path
        }
        if not library:
            return source, origins
        entries = {inside: self.tree.entry(path) for inside, path in library.items()}
        if links := [
            library[at] for at, entry in entries.items() if at.endswith(".py") and not (entry and entry.is_file)
        ]:
            raise BadFileError(f"{links[0]!r} is a link; a check reads only files and folders")
        sizes = {inside: entry.size for inside, entry in entries.items() if entry and entry.is_file}
        try:
            archives.check_size(len(sizes) + len(source.files), sum(sizes.values()))
        except BadFileError as error:
            raise BadFileError(f"{self.top} cannot be used: with what it imports, {error}") from None
        # A folder without this file would give way to an installed package of its name.
        files = {"/".join([*inside.split("/")[:2], INIT]): b"" for inside in sizes if inside.count("/") > 1}
        files |= {inside: self.tree.read(library[inside]) for inside in sizes}
        return Source.from_bytes(source.name, archives.pack(source.files | files)), origins | library
