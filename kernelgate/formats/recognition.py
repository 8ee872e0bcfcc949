"""Telling which format a reference is in, and reading it into the one model. Runs inside a sandbox."""

import ast
from pathlib import Path

from kernelgate.formats import reference as own
from kernelgate.formats.importing import Importer
from kernelgate.formats.loading import user_code
from kernelgate.formats.peers import definitions, gathering, gpu_mode, kernelbench
from kernelgate.formats.peers.documents import DEFINITION_FILE, TASK_FILE
from kernelgate.formats.peers.listing import Reading
from kernelgate.formats.reference import Reference
from kernelgate.formats.sizing import RULE_SETTINGS, SIZING_FILE, Sizing, assigned_names
from kernelgate.formats.source import REFERENCE_FILE
from kernelgate.model.codes import Reason
from kernelgate.model.errors import BadFileError
from kernelgate.protocol.faults import FaultError
from kernelgate.render.text import NAMED_CUDA


def load_reference(root: Path) -> Reference:
    importer = Importer()
    importer.search([root])
    try:
        reference = _read(root, importer)
    except BadFileError as error:
        raise FaultError(Reason.BAD_SETTING, str(error)) from None
    reference.spec.notes += [f"the reference {NAMED_CUDA}"] if importer.named_cuda else []
    return reference


def _read(root: Path, importer: Importer) -> Reference:
    sizing = Sizing.read((root / SIZING_FILE).read_bytes() if (root / SIZING_FILE).exists() else None)
    values = sizing.values
    rule = {name: values.pop(name) for name in RULE_SETTINGS if name in values}
    reading = Reading(root, importer, values, sizing.reduce_sizes, rule)
    for name, reader in ((TASK_FILE, gpu_mode), (DEFINITION_FILE, definitions)):
        if (root / name).is_file() and gathering.is_problem(name, (root / name).read_bytes()):
            return reader.read(reading)
    with user_code(root, "importing it"):
        tree = ast.parse((root / REFERENCE_FILE).read_bytes(), str(root / REFERENCE_FILE))
    assigned = [name for statement in tree.body for name in assigned_names(statement)]
    reading.require_known(assigned)
    defined = {*assigned, *(getattr(statement, "name", "") for statement in tree.body)}
    if {"Model", "get_inputs"} <= defined and not {"reference", "DOMAIN"} & defined:
        return kernelbench.read(reading, tree)
    if "ref_kernel" in defined and "reference" not in defined:
        message = f"it is a part of a GPU MODE problem; give the folder with its {TASK_FILE}"
        raise FaultError(Reason.BAD_SETTING, message)
    names = reading.import_problem(values)
    own.refuse_misspellings(tree, names)
    reference = own.from_names(root, names | rule)
    reference.spec.notes += [f"{name} was set to {value!r}" for name, value in values.items()]
    if sizing.reduce_sizes:
        reference.spec.notes.append("no size was reduced: a reference with a DOMAIN chooses its own")
    return reference
