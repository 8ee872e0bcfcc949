"""Telling which format a reference is in, and reading it into the one model. Runs inside a sandbox."""

import importlib
from pathlib import Path
from typing import cast

from kernelgate.formats import catalog, importing
from kernelgate.formats import reference as own
from kernelgate.formats.catalog import RULE_SETTINGS
from kernelgate.formats.importing import Importer
from kernelgate.formats.loading import user_code
from kernelgate.formats.peers.documents import TASK_FILE
from kernelgate.formats.peers.listing import Reading
from kernelgate.formats.reference import Reference
from kernelgate.formats.sizing import SIZING_FILE, Sizing, assigned_names
from kernelgate.formats.source import LIBRARY, REFERENCE_FILE
from kernelgate.model.codes import Reason
from kernelgate.model.errors import BadFileError
from kernelgate.protocol.faults import FaultError

# Imported in the fork server, so that no job waits for it.
_READERS = {each.reader: importlib.import_module(f"kernelgate.formats.peers.{each.reader}") for each in catalog.PEERS}


def load_reference(root: Path) -> Reference:
    importer = Importer()
    importer.search([root / LIBRARY, root])
    try:
        return _read(root, importer)
    except BadFileError as error:
        raise FaultError(Reason.BAD_SETTING, str(error)) from None


def _read(root: Path, importer: Importer) -> Reference:
    sizing = Sizing.read((root / SIZING_FILE).read_bytes() if (root / SIZING_FILE).exists() else None)
    values = sizing.values
    rule = {name: values.pop(name) for name in RULE_SETTINGS if name in values}
    reading = Reading(root, importer, values, sizing.reduce_sizes, rule)
    documents = {name: (root / name).read_bytes() for name in catalog.DOCUMENTS if (root / name).is_file()}
    if reader := catalog.recognise(documents).reader:
        return cast(Reference, _READERS[reader].read(reading))
    with user_code(root, "importing it"):
        tree = importing.parse(root / REFERENCE_FILE)
    assigned = [name for statement in tree.body for name in assigned_names(statement)]
    reading.require_known(assigned)
    defined = {*assigned, *(getattr(statement, "name", "") for statement in tree.body)}
    if reader := catalog.recognise({}, defined).reader:
        return cast(Reference, _READERS[reader].read(reading, tree))
    if catalog.GPU_MODE.function in defined and "reference" not in defined:
        message = f"it is a part of a GPU MODE problem; give the folder with its {TASK_FILE}"
        raise FaultError(Reason.BAD_SETTING, message)
    names = reading.import_problem(values)
    own.refuse_misspellings(tree, names)
    reference = own.from_names(root, names | rule)
    reference.spec.notes += [f"{name} was set to {value!r}" for name, value in values.items()]
    if sizing.reduce_sizes:
        reference.spec.notes.append("no size was reduced: a reference with a DOMAIN chooses its own")
    return reference
