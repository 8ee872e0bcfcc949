"""The formats in which a problem can be written. No code of a problem runs here."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from kernelgate.formats.peers.documents import DEFINITION_FILE, TASK_FILE
from kernelgate.formats.peers.gathering import is_problem

RULE_SETTINGS = ("EQUIVALENCE", "PRECISION", "TOLERANCE", "REQUIRE")  # any problem takes these
PATH_SETTINGS = ("FIXED_VALUES", "CONTIGUOUS", "MAY_OVERWRITE")
SETTINGS = ("DOMAIN", "BENCHMARKS", *RULE_SETTINGS, *PATH_SETTINGS)
ENTRY_FILES = ("submission.py", "kernel.py")
HOOKS = ("make_inputs", "make_module_args", "valid", "check")


@dataclass(frozen=True)
class ProblemFormat:
    names: tuple[str, ...]  # of the harnesses that use it; ours has none
    function: str  # what the problem calls its specification
    entry: str  # and what a submission calls its replacement
    harness: frozenset[str]  # the problem's other names, which only a verifier reads
    reader: str | None = None  # the module in `peers` that loads it, in a sandbox
    document: str | None = None  # the file by which it is known, if its code does not tell
    is_defined_by: Callable[[set[str]], bool] = lambda names: False

    @property
    def title(self) -> str:
        return " or ".join(self.names)


OURS = ProblemFormat((), "reference", "kernel", frozenset({*SETTINGS, *HOOKS}))
KERNELBENCH = ProblemFormat(
    ("KernelBench",),
    "Model",
    "ModelNew",
    frozenset({"get_inputs", "get_init_inputs"}),
    "kernelbench",
    is_defined_by=lambda names: {"Model", "get_inputs"} <= names and not {"reference", "DOMAIN"} & names,
)
GPU_MODE = ProblemFormat(
    ("GPU MODE",),
    "ref_kernel",
    "custom_kernel",
    frozenset({"generate_input", "check_implementation"}),
    "gpu_mode",
    TASK_FILE,
)
DEFINITION = ProblemFormat(
    ("SOL-ExecBench", "FlashInfer-Bench"), "run", "run", frozenset(), "definitions", DEFINITION_FILE
)
PEERS = (KERNELBENCH, GPU_MODE, DEFINITION)
DOCUMENTS = [each.document for each in PEERS if each.document]


def named(name: str | None) -> ProblemFormat:
    return next((each for each in PEERS if name in each.names), OURS)


def recognise(files: Mapping[str, bytes], defined: Collection[str] = ()) -> ProblemFormat:
    """From a problem's files, or else from the names that its code defines."""
    documents = [name for name in DOCUMENTS if name in files and is_problem(name, files[name])]
    return next((each for each in PEERS if each.document in documents or each.is_defined_by(set(defined))), OURS)
