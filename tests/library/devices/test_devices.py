"""Sharing, fingerprints and clocks. What needs a GPU is tried against a driver that keeps its memory on the host."""

import ctypes
import gc
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate import devices
from kernelgate.devices import cuda_clocks, probe
from kernelgate.devices.cuda_clocks import Activity, CuptiClock, EventClock, spans
from kernelgate.devices.cuda_driver import Driver, DriverError
from kernelgate.devices.fingerprint import Fingerprint
from kernelgate.devices.tensors import same_bits
from kernelgate.protocol.handles import DTYPES, Buffer, Handle
from kernelgate.protocol.machine import Hardware
from kernelgate.sandbox.channel import Channel, GarbledMessageError

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def crossed(message, **options):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        Channel(ours, 2**20).send(message)
        return Channel(theirs, 2**20).receive(**options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.complex64, torch.bool])
def test_large_tensors_cross_as_handles_whatever_their_layout(dtype):
    base = torch.randn(2100, 2100).to(dtype)
    tensors = {
        "transposed": base.T,
        "sliced": base[:, ::2].conj(),
        "expanded": base[0].expand(99, -1),
        "small": base[0, :9],
    }
    received = crossed(devices.current().share(tensors), sealed=True)
    assert [isinstance(values, Handle) for values in received.values()] == [True, True, True, False]
    assert all(same_bits(devices.current().open(received[name]), tensor) for name, tensor in tensors.items())


def test_writing_to_an_opened_tensor_changes_it_for_nobody_else():
    (handle,) = devices.current().share({"x": torch.ones(2**21)}).values()
    devices.current().open(handle).zero_()
    assert devices.current().open(handle).all()


def test_a_buffer_that_can_still_change_is_refused():
    with pytest.raises(GarbledMessageError, match="could still be changed"):
        crossed({"x": Handle(Buffer.create(2**16), 0, DTYPES["uint8"], (9,))}, sealed=True)


@pytest.mark.parametrize(
    ("offset", "shape"), [(0, (2**16 + 1,)), (2**16, (1,)), (-(2**16), (1,)), (0, (-2, -2)), (8, (1,))]
)
def test_a_handle_beyond_its_buffer_is_refused(offset, shape):
    (buffer := Buffer.create(2**16)).seal()
    with pytest.raises(GarbledMessageError):
        crossed({"x": {"$handle": "uint8", "shape": shape, "in": buffer, "at": offset}}, sealed=True)


def test_a_buffer_is_closed_with_its_last_handle():
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    crossed(devices.current().share({"x": torch.ones(2**21)}))
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == before  # noqa: PTH208


@quick
@given(st.sampled_from([torch.float64, torch.float32, torch.bfloat16]), st.integers(0, 3), st.data())
def test_a_fingerprint_shows_flipped_signs_and_swapped_rows(dtype, offset, data):
    torch.manual_seed(0)
    x = torch.randn(600 * 512 + offset).to(dtype)[offset:].view(600, 512)
    before = Fingerprint(x)
    assert before.matches(x)
    rows, cols = (
        slice(data.draw(st.integers(0, n - 1)), None, data.draw(st.sampled_from([1, 2, 64, n]))) for n in x.shape
    )
    x[rows, cols] *= -1
    assert not before.matches(x)
    x[rows, cols] *= -1
    x[[0, 599]] = x[[599, 0]]
    assert not before.matches(x)


def test_a_span_runs_from_the_first_kernel_to_the_last_on_any_stream():
    trace = [(0, 9, "flush"), (10, 11, "mark"), (50, 90, "side stream"), (55, 60, "main stream"), (120, 121, "mark")]
    trace += [(130, 139, "flush"), (140, 141, "mark"), (150, 151, "mark")]
    assert spans([Activity(*each) for each in reversed(trace)], "mark") == [40, 0]


@pytest.fixture
def queue(monkeypatch):
    """What a clock asks of the GPU, in order. Events are 1 ms apart."""
    asked = []

    class Event:
        def __init__(self, enable_timing): ...

        def record(self):
            asked.append("event")

        def elapsed_time(self, later):
            return 1.0

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: asked.append("wait"))
    monkeypatch.setattr(cuda_clocks, "_launch_marker", lambda: asked.append("mark"))
    monkeypatch.setattr(cuda_clocks, "_start_trace", lambda: None)
    return asked


def timed(clock, queue):
    clock.start()
    queue.append("call")
    clock.stop()
    return clock.read()


def test_events_are_queued_with_no_wait_between_them(queue):
    laps = timed(EventClock(lambda: queue.append("flush")), queue)
    assert (queue, laps.forward_s, laps.clock) == (["flush", "event", "call", "event"], 1e-3, "events")


@pytest.mark.parametrize(("is_whole", "seconds", "name"), [(True, 5e-6, "cupti"), (False, 1e-3, "events")])
def test_cupti_times_a_call_unless_its_trace_lacks_a_record(queue, monkeypatch, is_whole, seconds, name):
    trace = [Activity(0, 1, "mark"), Activity(1000, 6000, "kernel"), Activity(9000, 9001, "mark")]
    monkeypatch.setattr(cuda_clocks, "_activities", lambda _: trace[: 2 + is_whole])
    laps = timed(CuptiClock(lambda: queue.append("flush"), "mark"), queue)
    assert queue == ["flush", "mark", "wait", "event", "call", "event", "wait", "mark"]
    assert (laps.forward_s, laps.clock) == (pytest.approx(seconds), name)


@pytest.mark.parametrize(
    ("describe", "trouble"),
    [
        (lambda: None, None),
        (
            lambda: exec("raise RuntimeError('The driver is too old\\nUpdate it')"),
            "cannot use the GPU: The driver is too old",
        ),
        (lambda: os._exit(1), "cannot use the GPU: starting it crashed or hung"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_gpu_that_does_not_work_is_passed_over_unless_it_was_asked_for(monkeypatch, describe, trouble):
    monkeypatch.setattr(devices.KINDS["cuda"], "describe", describe)
    hardware, found = probe.choose("auto")
    assert (hardware.device, found) == ("cpu", trouble)
    with pytest.raises(SystemExit, match=trouble or "finds no GPU"):
        probe.choose("cuda")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_gpu_is_started_in_another_process(monkeypatch):
    monkeypatch.setattr(
        devices.KINDS["cuda"], "describe", lambda: Hardware(device="cuda", model="", device_id=str(os.getpid()))
    )
    assert probe.choose("auto")[0].device_id not in ("cpu", str(os.getpid()))


@pytest.fixture(scope="module")
def driver_library(tmp_path_factory):
    """Compiled against NVIDIA's own header, so that a wrong field, constant or argument of ours shows."""
    headers = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
    if not (headers / "cuda.h").exists() or shutil.which("cc") is None:
        pytest.skip("needs CUDA's headers and a C compiler")
    library = tmp_path_factory.mktemp("driver") / "driver.so"
    source = Path(__file__).parents[2] / "support" / "host_driver.c"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{headers}", source, "-o", library], check=True)
    return str(library)


def bytes_of(mapping):
    interface = mapping.__cuda_array_interface__
    return (ctypes.c_uint8 * interface["shape"][0]).from_address(interface["data"][0])


def test_the_gpus_memory_crosses_as_a_descriptor_and_is_given_back(driver_library):
    driver = Driver(3, driver_library)
    buffer = driver.allocate(2**21 + 1)
    received = crossed({"buffer": buffer}, sealed=True)["buffer"]
    assert (received.on_device, received.nbytes) == (True, 2**22)
    ours, theirs = driver.map(buffer), driver.map(received)
    bytes_of(ours)[2**21] = 7
    assert bytes_of(theirs)[2**21] == 7
    del ours, theirs
    assert ctypes.c_int.in_dll(ctypes.CDLL(driver_library), "outstanding").value == 0
    with pytest.raises(MemoryError):
        driver.allocate(2**50)
    with pytest.raises(DriverError, match="cuMemCreate"):
        Driver(0, driver_library).allocate(1)
