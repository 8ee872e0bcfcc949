"""Making `torch.distributed` ready before uploaded code is imported."""

import importlib
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import device_mesh, distributed_c10d
from torch.nn.parallel import DistributedDataParallel

from kernelgate import devices
from kernelgate.devices.stand_in import sight, streams
from kernelgate.guest.ranks import link
from kernelgate.guest.ranks.group import Group
from kernelgate.sandbox.channel import Channel

BACKEND = "kernelgate"


def warm_up() -> None:
    """In the fork server, since these take seconds."""
    for name in ("tensor.parallel", "fsdp", "nn.functional"):
        importlib.import_module(f"torch.distributed.{name}")


def _change(owners: tuple[Any, ...], name: str, change: Callable[..., Any]) -> None:
    stock = getattr(owners[0], name)
    for owner in owners:
        setattr(owner, name, lambda *args, **kwargs: change(stock, *args, **kwargs))


def _our_backend(
    stock: Any, size: int, rank: int, members: Any, backend: Any, store: Any, name: Any, **more: Any
) -> Any:
    more |= {"backend_options": None, "device_id": None}
    return stock(size, rank, members, dist.Backend(BACKEND), store, name, **more)


def join(rank: int, size: int, channel: Channel) -> None:
    """Every rank is told that its card is the first of its machine, as all share one."""
    link.current = own = link.Link(rank, size, channel)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
    os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="0")

    def create(options: Any, _: Any) -> Group:
        return Group(own, list(options.global_ranks_in_group or range(size)), options.group_id)

    dist.Backend.register_backend(BACKEND, create, extended_api=True, devices=["cpu", "cuda"])
    dist.init_process_group(BACKEND, store=dist.HashStore(), rank=rank, world_size=size)
    for name in ("init_process_group", "destroy_process_group"):
        _change((dist, distributed_c10d), name, lambda stock, *args, **kwargs: None)
    _change((distributed_c10d,), "_new_process_group_helper", _our_backend)
    _change((torch.cuda,), "synchronize", _synchronize)
    if not devices.current().is_gpu:
        sight.now.cards = size
        _show_the_stand_in()


def _synchronize(stock: Callable[[], None], device: object = None) -> None:
    assert link.current is not None
    link.current.wait_for_all()
    (stock if devices.current().is_gpu else streams.synchronize)()


def _show_the_stand_in() -> None:
    """torch's own code must put on the CPU what is asked for on the card."""

    def mesh(stock: Any, self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        stock(self, device_type.replace("cuda", "cpu"), *args, **kwargs)

    def replicated(
        stock: Any, self: Any, module: Any, device_ids: Any = None, output_device: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        stock(self, module, None, None, *args, **kwargs)

    _change((device_mesh.DeviceMesh,), "__init__", mesh)
    _change((DistributedDataParallel,), "__init__", replicated)
