"""Runs in the job's interpreter: torch.distributed's store, and a checked collective."""

from __future__ import annotations

import time
from datetime import timedelta
from importlib.util import find_spec

from gpudoctor.probes.records import AllReduce, Interpreter, StoreValues
from gpudoctor.workers.server import calling

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_store: Any = None
_TIMED = 3
_LONGEST = 1.0  # seconds that one all-reduce of the large buffer should take at most


def prepare(interpreter: Interpreter) -> None:
    calling("importing torch")
    if find_spec("torch") is None:
        interpreter.has_torch = False
        return
    import torch
    import torch.distributed

    interpreter.has_nccl = torch.version.cuda is not None and torch.distributed.is_nccl_available()


def connect(
    _: StoreValues, address: str, port: int, serves: bool, prefix: str, seconds: float
) -> None:
    global _store
    import torch.distributed as distributed

    calling(f"connecting to {address}:{port}")
    patience = timedelta(seconds=seconds)
    tcp = distributed.TCPStore(address, port, None, serves, patience, wait_for_workers=False)
    _store = distributed.PrefixStore(prefix, tcp)


def publish(reply: StoreValues, key: str, value: str) -> None:
    """The first value that a key is given stands."""
    calling("writing to the store")
    reply.values = {key: _store.compare_set(key, "", value).decode()}


def fetch(reply: StoreValues, keys: list[str]) -> None:
    """Fetch the keys that are there already, without waiting."""
    calling("reading the store")
    reply.values = {
        key: _store.get(key).decode(errors="replace") for key in keys if _store.check([key])
    }


def run(
    result: AllReduce,
    backend: str,
    name: str,
    members: list[int],
    rank: int,
    local_rank: int,
    size: int,
    large: int = 0,
) -> None:
    """With `large`, a second buffer of up to that size measures the bandwidth."""
    import torch
    import torch.distributed as distributed

    device, count = torch.device("cpu"), len(members)
    if backend == "nccl":
        calling("making a context")
        device = torch.device("cuda", local_rank % max(1, torch.cuda.device_count()))
        torch.cuda.set_device(device)
    calling("joining")
    store = distributed.PrefixStore(name, _store)
    distributed.init_process_group(backend, store=store, rank=members.index(rank), world_size=count)
    calling("waiting at the barrier")
    distributed.barrier(device_ids=[device.index] if backend == "nccl" else None)
    seconds, right = _reduce(size, device, members, rank)
    if large:
        calling("agreeing on a size")
        # On a slow network, or beside other work, the buffer must be smaller.
        most = min(large, int(size * _LONGEST / seconds))
        if backend == "nccl":
            most = min(most, torch.cuda.mem_get_info(device)[0] // 8)
        agreed = torch.tensor([max(most, size) // size], device=device)
        distributed.all_reduce(agreed, op=distributed.ReduceOp.MIN)
        result.large_bytes = large = int(agreed.item()) * size
        result.large_seconds, also_right = _reduce(large, device, members, rank)
        right &= also_right
    result.seconds, result.right = seconds, right
    calling("leaving")
    distributed.destroy_process_group()


def _reduce(size: int, device: Any, members: list[int], rank: int) -> tuple[float, bool]:
    """The best time, and whether every sum was right."""
    import torch
    import torch.distributed as distributed

    calling("reducing")
    # Each element and each rank's share differ, so a lost or misplaced part changes the sum.
    pattern = torch.arange(size // 4, dtype=torch.int32, device=device) % 1021
    expected = pattern * len(members) + sum(member % 997 for member in members)
    times, right = [], True
    for _ in range(1 + _TIMED):
        calling("reducing")
        values = pattern + rank % 997
        values[:1].cpu()  # waits for the GPU
        began = time.perf_counter()
        distributed.all_reduce(values)
        values[:1].cpu()
        times.append(time.perf_counter() - began)
        right &= torch.equal(values, expected)
    return min(times[1:]), right
