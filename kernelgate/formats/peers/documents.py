"""The peers' YAML and JSON files as typed data. Fields that kernelgate has no use for are ignored."""

import json
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from kernelgate.model.errors import BadFileError

TASK_FILE, DEFINITION_FILE, WORKLOAD_FILE = "task.yml", "definition.json", "workload.jsonl"
SOLUTION_FILE = "solution.json"
MAX_TASK_BYTES, MAX_JSON_BYTES = 2**18, 2**23
MAX_POINTS = 10_000

Document = TypeVar("Document", bound=BaseModel)
Scalar = bool | int | float | str
Size = Annotated[int, Field(ge=0, le=2**48)]


class TaskFile(BaseModel):
    name: str
    source: str


class Task(BaseModel):
    """A GPU MODE problem."""

    files: list[TaskFile] = Field(max_length=100)
    tests: list[dict[str, Scalar | list[Scalar]]] = Field([], max_length=MAX_POINTS)
    benchmarks: list[dict[str, Scalar | list[Scalar]]] = Field([], max_length=MAX_POINTS)
    multi_gpu: bool = False


class Dimension(BaseModel):
    type: Literal["const", "var", "expr"]
    value: Size | None = None
    expression: str | None = Field(None, max_length=1000)


class TensorType(BaseModel):
    shape: list[str | int] | None  # None: a Python scalar
    dtype: str
    description: str | None = None


class Signature(BaseModel):
    """The order of the keys is the order of the arguments."""

    axes: dict[str, Dimension]
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType] = Field(min_length=1)


class Definition(Signature):
    """A FlashInfer-Bench or SOL-ExecBench problem."""

    name: str = ""
    reference: str
    op_type: str | None = None
    custom_inputs_entrypoint: str | None = None


class InputOrigin(BaseModel):
    type: Literal["random", "scalar", "safetensors", "custom"]
    value: Scalar | None = None
    path: str = ""
    tensor_key: str = ""


class Tolerance(BaseModel):
    max_atol: float = 1e-2
    max_rtol: float = 1e-2
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None
    allow_negative_inf: bool = False
    takes_the_larger: bool = False  # of the two bounds, in place of their sum


class Workload(BaseModel):
    axes: dict[str, Size]
    inputs: dict[str, InputOrigin] = {}
    tolerance: Tolerance = Tolerance()
    is_flashinfer: bool = False


class CompileOptions(BaseModel):
    cflags: list[str] = []
    cuda_cflags: list[str] = []
    ld_flags: list[str] = []


class Build(BaseModel):
    entry_point: str = Field(pattern=r"^[^:]+::\w+$")
    destination_passing_style: bool = True
    binding: str | None = None
    compile_options: CompileOptions | None = None


class SolutionFile(BaseModel):
    path: str
    content: str | None = None  # None: the file lies beside the solution


class Solution(BaseModel):
    spec: Build
    sources: list[SolutionFile] = Field(min_length=1)


def read_task(data: bytes) -> Task:
    import yaml  # late: every command imports this module, and few need it

    if len(data) > MAX_TASK_BYTES:
        raise BadFileError(f"{TASK_FILE} is larger than {MAX_TASK_BYTES // 1024} KiB")
    try:
        return checked(Task, yaml.safe_load(data), TASK_FILE)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BadFileError(f"{TASK_FILE} is not YAML: {' '.join(str(error).split())[:300]}") from None


def read_json(data: bytes, name: str) -> Any:
    if len(data) > MAX_JSON_BYTES:
        raise BadFileError(f"{name} is larger than {MAX_JSON_BYTES // 2**20} MiB")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadFileError(f"{name} is not JSON: {error}") from None


def read_workloads(data: bytes) -> list[Workload]:
    lines = [(number, line) for number, line in enumerate(data.splitlines(), 1) if line.strip()]
    if not 1 <= len(lines) <= MAX_POINTS:
        raise BadFileError(f"{WORKLOAD_FILE} has {len(lines)} workloads, and needs 1 to {MAX_POINTS}")
    workloads = []
    for number, line in lines:
        found = read_json(line, place := f"{WORKLOAD_FILE}:{number}")
        is_wrapped = isinstance(found, dict) and "workload" in found
        workloads.append(checked(Workload, found["workload"] if is_wrapped else found, place))
        workloads[-1].is_flashinfer = is_wrapped
    return workloads


def kind_of(found: object) -> Literal["definition", "solution"] | None:
    keys = found.keys() if isinstance(found, dict) else set()
    return "solution" if {"spec", "sources"} <= keys else "definition" if {"axes", "reference"} <= keys else None


def checked(model: type[Document], found: object, name: str) -> Document:
    try:
        return model.model_validate(found)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        key = ".".join(map(str, first["loc"]))[:200]
        raise BadFileError(f"{name}: {key}{': ' if key else ''}{first['msg']}") from None
