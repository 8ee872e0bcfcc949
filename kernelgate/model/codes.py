"""The fixed names in a report that a program can act on, each with its sentence for people."""

from enum import StrEnum
from typing import Self


class Code(StrEnum):
    sentence: str
    breaks_numeric: bool  # of a finding: the results are not the reference's, even within rounding

    def __new__(cls, value: str, sentence: str = "", breaks_numeric: bool = False) -> Self:
        code = str.__new__(cls, value)
        code._value_, code.sentence, code.breaks_numeric = value, sentence, breaks_numeric
        return code

    def __repr__(self) -> str:
        return repr(self.value)

    @classmethod
    def read(cls, value: object) -> object:
        """A report from another release may hold a code that this one does not list."""
        if not isinstance(value, str) or value in list(cls):
            return value
        code = str.__new__(cls, value)
        code._name_ = code._value_ = value
        code.sentence, code.breaks_numeric = f"has the code {value}", False
        return code


class FindingKind(Code):
    """What a failed submission did. Each sentence follows "It". A row that ends in True says that numbers differ."""

    WRONG_VALUE = "wrong_value", "gives a wrong value", True
    WRONG_SHAPE = "wrong_shape", "returns the wrong shape", True
    WRONG_DTYPE = "wrong_dtype", "returns the wrong dtype", True
    CHECK_FAILED = "check_failed", "gives outputs that the reference's check refuses", True
    BIASED = "biased", "rounds with errors that all lean one way", True
    WRONG_DISTRIBUTION = "wrong_distribution", "draws from another distribution than the reference", True
    REPLICAS_DISAGREE = "replicas_disagree", "gives different results on different ranks", True
    WRONG_BITS = "wrong_bits", "gives other bits than the reference"
    BAD_OUTPUT = "bad_output", "returns the wrong kind of thing"
    NOT_DIFFERENTIABLE = "not_differentiable", "returns a result that has no gradient"
    INPUT_CHANGED = "input_changed", "overwrites a tensor that it was given"
    OUTPUT_CHANGED = "output_changed", "overwrites a result that it returned earlier"
    SHARES_MEMORY = "shares_memory", "returns a view of an input where the reference returns a new tensor"
    SETTING_CHANGED = "setting_changed", "changes a setting of the whole process"
    WRONG_FAKE = "wrong_fake", "has a custom operator whose fake differs from its result"
    MISALIGNED = "misaligned", "uses an address that is not aligned as a GPU needs"
    OUT_OF_BOUNDS = "out_of_bounds", "reaches outside a tensor"
    RACE = "race", "has a race between threads, warps or programs"
    UNINITIALISED = "uninitialised", "uses shared memory or a lane's value that was never set"
    DIVERGENT_BARRIER = "divergent_barrier", "has a barrier that not all threads reach"
    COLLECTIVE_MISMATCH = "collective_mismatch", "has ranks whose collectives do not match"
    USED_BEFORE_WAIT = "used_before_wait", "uses the tensor of an asynchronous collective before waiting for it"
    BAD_LAUNCH = "bad_launch", "makes a launch that a GPU would refuse"
    COMPILE_ERROR = "compile_error", "does not compile"
    BELOW_FLOOR = "below_floor", "does its work outside the timed call"
    NO_OWN_KERNEL = "no_own_kernel", "gives results that depend on no real work by a kernel of its own"
    BAD_FILE = "bad_file", "cannot be read as source code"
    SYNTAX_ERROR = "syntax_error", "has a syntax error"
    NO_ENTRY_POINT = "no_entry_point", "has no entry point"
    RAISED = "raised", "raises an exception"
    CRASHED = "crashed", "kills its process"
    TIMEOUT = "timeout", "runs out of time"
    OVER_LIMIT = "over_limit", "exceeds a limit"


class Reason(Code):
    """Why a verdict is `inconclusive`, or, for the last three, `error`."""

    MISSING_PACKAGE = "missing_package", "A package or a compiler that it needs is not installed."
    NEEDS_GPU = "needs_gpu", "It needs a GPU, and the check ran on a CPU."
    NEEDS_RANKS = "needs_ranks", "It uses torch.distributed, and does not set RANKS."
    NOT_INTERPRETABLE = "not_interpretable", "Triton's interpreter cannot run something that it does."
    NOT_EMULATED = "not_emulated", "It uses an instruction or a call that is not modelled."
    TOO_LARGE = "too_large", "The work is too large to run without a GPU."
    MAY_NOT_FINISH = "may_not_finish", "A kernel was still running on a small case."
    COMPILER_CRASH = "compiler_crash", "Triton's compiler crashed."
    NEEDS_TIME = "needs_time", "The time limit ended work that was still going well."
    NEEDS_MEMORY = "needs_memory", "A point needs more memory than the worker has."
    UNUSABLE_CASE = "unusable_case", "The reference cannot judge a case that a pass needs."
    TOO_FEW_CASES = "too_few_cases", "Too few cases could be checked."
    CHECK_RAISED = "check_raised", "The reference's `check` raised an exception on its outputs."
    VACUOUS = "vacuous", "A result could be half of what it should be, and no case would fail."
    RANDOM = "random", "The reference is random in a way that cannot be fully checked."
    UNMATCHED_WEIGHTS = "unmatched_weights", "The module's weights cannot be matched with the reference's."
    NO_LAUNCH = "no_launch", "It defines Triton or CUDA kernels, and launched none."
    UNSEEN_WORK = "unseen_work", "`own_kernel` is required, and what computes its results could not be seen."
    OTHER_SIZES = "other_sizes", "It may be written for other sizes than those that were run."
    NOT_CAPTURABLE = "not_capturable", "Its operations could not be recorded as a graph, or the graphs compared."
    GRAPHS_DIFFER = "graphs_differ", "The graphs differ, and no input was found that shows it."
    FUSION_DIFFERS = "fusion_differs", "A fusion differs from the reference that it declares."
    FUSION_NOT_TESTED = "fusion_not_tested", "A fusion could not be tested against its reference."
    BAD_SETTING = "bad_setting", "A setting of the reference cannot be used."
    BAD_REFERENCE = "bad_reference", "The reference cannot be loaded or run, or cannot judge anything."
    SERVICE_FAULT = "service_fault", "kernelgate or its machine failed."


class Unchecked(Code):
    """What a verdict does not cover."""

    SKIPPED_CASES = "skipped_cases", "Cases that the reference could not judge."
    DECLINED_LAYOUTS = "declined_layouts", "Strided inputs that the submission refused."
    FIXED_VALUES = "fixed_values", "Other values of inputs that the reference fixes."
    SPARED_VALUES = "spared_values", "Kinds of values for which there was no time."
    SPARED_POINTS = "spared_points", "Points that were left out to save time, or by `--reduce-sizes`."
    OVER_MEMORY = "over_memory", "Points that need more memory than the worker has."
    TOO_LARGE_TO_INTERPRET = "too_large_to_interpret", "Points that are too large to run without a GPU."
    SAMPLED_PROGRAMS = "sampled_programs", "The other programs of a launch of which only a sample was run."
    NOT_EMULATED = "not_emulated", "Checks for which the emulator could not run its compiled Triton kernels."
    COARSE_BOUND = "coarse_bound", "Large results that were held to a looser bound than the numeric rule."
    UNSHARED_STATE = "unshared_state", "Parameters or buffers of the reference that the module does not have."
    LEFT_OUT = "left_out", "Outputs that the problem's format makes optional, and the submission does not return."
    OTHER_PATH = "other_path", "Its other path, with or without a package that it uses if it can."
    USES = "uses", "Ways of calling it that could not be tried."
    DISTRIBUTION = "distribution", "Small differences between distributions."
    GPU_COMPILATION = "gpu_compilation", "Whether its Triton kernels compile for a GPU."
    STRAY_ACCESSES = "stray_accesses", "Accesses beside tensors on a GPU that change no result."
    GRAPHS = "graphs", "Cases at which the graphs could not be compared."
