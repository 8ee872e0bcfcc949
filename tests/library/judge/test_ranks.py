"""Sharded submissions, on simulated ranks."""

import subprocess
import sys

import pytest

from kernelgate.formats.ranks import declared
from kernelgate.render.text import render
from tests.support.snippets import DOUBLE, RIGHT, assert_passed, the_finding

pytestmark = pytest.mark.xdist_group("ranks")
START = """
import os, torch.distributed as dist, torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
RANKS = {}
dist.init_process_group("nccl")
rank, ranks = int(os.environ["RANK"]), dist.get_world_size()
torch.cuda.set_device(rank)
"""
FIRST_LINE = START.count("\n") + 1  # of what follows it, in the file


def sharded(body, ranks=(2,)):
    return START.format(list(ranks)) + body


def kernel(*lines, ranks=(2,)):
    return sharded("def kernel(x):\n" + "".join(f"    {line}\n" for line in lines), ranks)


# Every collective, on values that differ by rank. It runs on gloo, and as a submission.
EVERY_COLLECTIVE = """
def everything():
    x, out = torch.arange(2.0 * ranks) + 10 * rank + 1, []
    def parts(like): return [torch.zeros_like(like) for _ in range(ranks)]
    for op in ("SUM", "PRODUCT", "MIN", "MAX"):
        dist.all_reduce(y := x.clone(), getattr(dist.ReduceOp, op)); out += [y]
    dist.all_reduce(y := x.long(), dist.ReduceOp.BXOR); out += [y]
    dist.all_reduce(y := x.clone(), async_op=True).wait(); out += [y]
    dist.reduce(y := x.clone(), 1); out += [y * (rank == 1)]
    dist.broadcast(y := x.clone(), 2); out += [y]
    dist.all_gather(ys := parts(x), x); out += ys
    dist.all_gather_into_tensor(y := x.repeat(ranks), x); out += [y]
    dist.gather(x, (ys := parts(x)) if rank == 1 else None, 1); out += ys
    dist.scatter(y := torch.zeros(2), list(x.chunk(ranks)) if rank == 2 else None, 2); out += [y]
    dist.reduce_scatter(y := torch.zeros(2), list(x.chunk(ranks))); out += [y]
    dist.reduce_scatter_tensor(y := torch.zeros(2), x); out += [y]
    dist.all_to_all_single(y := torch.zeros_like(x), x); out += [y]
    sizes = list(range(1, ranks + 1))
    dist.all_to_all_single(y := torch.zeros(ranks * (rank + 1)), x.repeat(2)[:sum(sizes)], [rank + 1] * ranks, sizes)
    out += [y, z := torch.zeros_like(x)]
    ring = [dist.P2POp(dist.isend, x, (rank + 1) % ranks), dist.P2POp(dist.irecv, z, (rank - 1) % ranks)]
    for work in dist.batch_isend_irecv(ring): work.wait()
    (dist.send if rank % 2 else dist.recv)(y := x.clone(), rank ^ 1); out += [y]
    dist.all_reduce(y := x.clone(), group=PAIRS[rank % 2]); out += [y]
    dist.all_reduce(y := x.clone(), group=MESH.get_group(1)); out += [y]
    world = dist.group.WORLD
    out += [functional.all_reduce(x, "max", world), functional.all_gather_tensor(x, 0, world)]
    out += [functional.reduce_scatter_tensor(x, "sum", 0, world), functional.all_to_all_single(x, None, None, world)]
    out += [DTensor.from_local(x, MESH, [Partial(), Shard(0)]).full_tensor()]
    dist.all_gather_object(names := [None] * ranks, "r" * rank); dist.barrier()
    return [each.tolist() for each in out] + names
PAIRS, MESH = [dist.new_group([0, 2]), dist.new_group([1, 3])], init_device_mesh("cpu", (2, 2))
"""


@pytest.mark.slow
def test_every_collective_gives_what_gloo_gives(verify, write, tmp_path):
    start = START.format([4]).replace("torch.cuda.set_device(rank)", "")
    start = start.replace('"nccl"', f"'gloo', 'file://{tmp_path}/store', rank=int(os.environ['RANK']), world_size=4")
    script = write("on_gloo.py", f"{start}{EVERY_COLLECTIVE}print(everything())")
    variables = [{"RANK": str(rank), "GLOO_SOCKET_IFNAME": "lo", "PATH": ""} for rank in range(4)]
    jobs = [
        subprocess.Popen([sys.executable, script], env=each, stdout=subprocess.PIPE, text=True) for each in variables
    ]
    due = [job.communicate(timeout=300)[0].splitlines()[-1] for job in jobs]
    assert len(set(due)) == 4
    check = f"found = everything()\nassert found == [{', '.join(due)}][rank], found\n"
    assert_passed(verify(sharded(EVERY_COLLECTIVE + check + RIGHT, [4])))


def test_a_sum_over_ranks_passes_with_its_traffic_and_is_never_timed(verify):
    report = verify(kernel("dist.all_reduce(y := x.clone())", "return y"), benchmark=True)
    assert_passed(report)
    (sent,) = report.communication
    assert (sent.ranks, sent.point, sent.collectives, sent.sent_bytes) == (2, "n=256", {"all_reduce": 1}, [1024, 1024])
    assert report.speedup is None


def test_patterns_say_how_the_number_of_ranks_matters(verify):
    patterns = the_finding(verify(kernel("dist.all_reduce(y := 2 * x)", "return y", ranks=[1, 4]))).patterns
    assert {"too large by the number of ranks", "right on 1 rank, wrong on 4"} <= set(patterns)


ASYNC = "work = dist.all_reduce(y := x.clone(), async_op=True)"


@pytest.mark.parametrize(
    ("lines", "kind", "words", "line"),
    [
        (["(dist.all_reduce(x + 0) if rank else dist.broadcast(x + 0, 0))"], "collective_mismatch", "where rank", 1),
        (["dist.all_reduce(x.double() if rank else x + 0)"], "collective_mismatch", "float64", 1),
        (["dist.all_reduce(x.repeat(rank + 1))"], "collective_mismatch", "float32 [2]", 1),
        (["if rank: dist.all_reduce(x + 0)"], "collective_mismatch", "rank 0 has returned", 1),
        (["dist.recv(x + 0, 1 - rank)", "dist.send(x, 1 - rank)"], "collective_mismatch", "would hang", 1),
        ([ASYNC, "z = y + 0", "work.wait()"], "used_before_wait", "uses the result", 2),
        ([ASYNC], "used_before_wait", "returns without waiting", 1),
        (
            ["work = dist.broadcast(y := x + 0, 0, async_op=True)", "if not rank: y.zero_()", "work.wait()"],
            "used_before_wait",
            "overwrites the input",
            2,
        ),
        (["return x * (2 + rank)"], "replicas_disagree", "on rank 1, output", None),
        (["assert rank == 0", "dist.barrier()"], "raised", "on rank 1", 1),
    ],
)
def test_a_fault_is_named_at_once_with_its_ranks_and_line(verify, lines, kind, words, line):
    finding = the_finding(verify(kernel(*lines, "return 2 * x")))
    assert finding.kind == kind and words in finding.message, finding
    assert finding.line == (line and FIRST_LINE + line)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wait", ["work.wait()", "torch.cuda.synchronize()", "dist.barrier()", "work.get_future().wait()"]
)
def test_each_way_of_waiting_counts(verify, wait):
    assert_passed(verify(kernel(ASYNC, "other = y.new_zeros(1) + x", wait, "return y")))


@pytest.mark.parametrize("start", ["dist.init_process_group('gloo')", "dist.get_rank()", "os.environ['LOCAL_RANK']"])
def test_collectives_without_ranks_are_inconclusive_with_advice(verify, start):
    report = verify(f"import os, torch.distributed as dist\n{start}\n{RIGHT}")
    assert report.reason_code == "needs_ranks" and "RANKS = [2, 4]" in report.reason


def test_ranks_are_read_only_from_code_that_is_distributed():
    assert declared({"k.py": b"import torch.distributed\nRANKS: list[int] = [\n  4,  # 8\n  2,\n]"}) == [2, 4]
    assert declared({"lora.py": b"RANKS = [8, 16]"}) == []


def test_more_ranks_than_the_limit_are_refused(verify):
    finding = the_finding(verify(kernel("return 2 * x", ranks=[16])))
    assert (finding.kind, finding.line) == ("over_limit", 6)


@pytest.mark.slow
def test_a_sum_in_half_precision_is_allowed_its_rounding(verify):
    reference = DOUBLE.replace("x * 2", "x.sum(0)").replace("torch.randn(n)", "torch.randn(8, n).bfloat16()")
    report = verify(kernel("dist.all_reduce(y := x.chunk(ranks)[rank].sum(0))", "return y", ranks=[4]), reference)
    assert_passed(report)
    assert any('PRECISION = "input"' in note for note in report.notes)


@pytest.mark.slow
def test_the_change_in_traffic_from_another_submission_is_shown(verify, write):
    base = write("base.py", kernel("dist.all_reduce(y := x.clone())", "return y"))
    report = verify(kernel("dist.all_reduce(y := x.double())", "return y.float()"), against=base)
    assert "each sends 1.0 KiB -> 2.0 KiB" in render(report)


@pytest.mark.slow
def test_triton_runs_inside_a_rank(verify):
    source = """
@triton.jit
def copy(x, y, n):
    at = tl.arange(0, 256)
    tl.store(y + at, tl.load(x + at, at < n), at < n)
def kernel(x):
    copy[(1,)](x.contiguous(), y := x.new_empty(len(x)), len(x))
    dist.all_reduce(y)
    return y
"""
    report = verify(sharded(source))
    assert_passed(report)
    assert report.kernels[0].traffic


MLP = """
class reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(3, 8), torch.nn.Linear(8, 3)
    def forward(self, x):
        return self.down(self.up(x).tanh())

def make_inputs(rows):
    return (torch.randn(rows, 3),)

DOMAIN = {"rows": [4, 8]}
"""
PLAIN = MLP.partition("def make_inputs")[0].replace("reference", "Plain")
TENSOR_PARALLEL = """
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
class kernel(Plain):
    def __init__(self):
        super().__init__()
        plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
        parallelize_module(self, init_device_mesh("cuda", (ranks,)), plan)
"""
# Both average gradients over the ranks, so a rank's share of the output's gradient is scaled up.
DATA_PARALLEL = """
from torch.distributed.fsdp import fully_shard
MESH = init_device_mesh("cuda", (ranks,))
class kernel(nn.Module):
    def __init__(self):
        super().__init__()
        self.module = %s
    def forward(self, x):
        y = self.module(x.chunk(ranks)[rank])
        y.register_hook(lambda gradient: gradient * %s)
        return DTensor.from_local(y, MESH, [Shard(0)])
"""
WRAPPED = ["nn.parallel.DistributedDataParallel(Plain().cuda(), device_ids=[rank])", "fully_shard(Plain(), mesh=MESH)"]


@pytest.mark.slow
@pytest.mark.parametrize("level", ["numeric", "structural"])
def test_a_module_under_parallelize_module_passes(verify, level):
    report = verify(sharded(PLAIN + TENSOR_PARALLEL), MLP, equivalence=level)
    assert_passed(report)
    assert report.communication[0].collectives == {"all_reduce": 1}


@pytest.mark.slow
@pytest.mark.parametrize("wrapped", WRAPPED)
def test_ddp_and_fsdp_pass_only_if_their_averaging_is_undone(verify, wrapped):
    assert_passed(verify(sharded(PLAIN + DATA_PARALLEL % (wrapped, "ranks")), MLP))
    finding = the_finding(verify(sharded(PLAIN + DATA_PARALLEL % (wrapped, "1")), MLP))
    assert "too small by the number of ranks" in finding.patterns
