"""Which of a process's torch memory is weights, gradients, optimizer state and DDP's buckets."""

from __future__ import annotations

import gc
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, compress, repeat
from typing import Any

_ADAMS = ("Adam", "AdamW")
_TWO_MOMENTS = (*_ADAMS, "Adadelta", "Adamax", "NAdam", "RAdam")


def instances(*bases: type) -> list[Any]:
    """Those of each base in turn. It takes about 0.4 s for each million objects in the process."""
    # Another thread may be building a tuple, which fails if anything else refers to it. So the list
    # of all objects is filled, sifted and cleared within one call, in which no Python code runs.
    # That rules out id(), which calls the job's audit hooks, and whatever a metaclass can override.
    things: list[Any] = []
    fill: Iterator[None] = filter(None, map(things.extend, map(gc.get_objects, [None])))
    sifts = [
        compress(things, map(type.__subclasscheck__, repeat(base), map(type, things)))
        for base in bases
    ]
    return list(chain(fill, *sifts, iter(things.clear, None)))


def find_owners(torch: Any) -> list[Any]:
    """Weak references to every module, and then to every optimizer."""
    return list(map(weakref.ref, instances(torch.nn.Module, torch.optim.Optimizer)))


class Census:
    """Sizes by device. It looks at one module at a time, so that it keeps no model alive."""

    def __init__(self, torch: Any, owners: list[Any], with_gradients: bool) -> None:
        """Reading a gradient while another thread clears it crashes the process."""
        self._torch, self._with_gradients = torch, with_gradients
        self.addresses: set[tuple[str, int]] = set()
        self.held: dict[str, Counter[str]] = defaultdict(Counter)
        self.needs: dict[str, Counter[str]] = defaultdict(Counter)  # for a step, allocated or not
        self.trained: set[int] = set()  # these two hold the ids of parameters
        self.evaluated: set[int] = set()
        self._buckets: Counter[tuple[str, str]] = Counter()
        self._groups: set[int] = set()
        with torch._C.DisableTorchFunction():
            for reference in owners:
                if isinstance(owner := reference(), torch.nn.Module):
                    self._module(owner, vars(owner))
                elif owner is not None:
                    self._optimizer(owner, vars(owner))
        for (device, kind), size in self._buckets.items():
            self.held[device][kind] = max(self.held[device][kind], size)

    def _count(self, kind: str, tensor: Any) -> None:
        for device, address, size in self._storages(tensor):
            if (device, address) not in self.addresses:
                self.addresses.add((device, address))
                self.held[device][kind] += size

    def _storages(self, tensor: Any) -> Iterator[tuple[str, int, int]]:
        if hasattr(type(tensor), "__tensor_flatten__"):  # sharded or quantised
            for name in tensor.__tensor_flatten__()[0]:
                yield from self._storages(getattr(tensor, name))
        elif isinstance(tensor, self._torch.Tensor):
            with suppress(RuntimeError):  # a sparse tensor has no storage
                storage = tensor.untyped_storage()
                if storage.device.type != "meta":
                    yield str(storage.device), storage.data_ptr(), storage.nbytes()

    def _sizes(self, parameters: list[Any]) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for one in parameters:
            for device, _, size in self._storages(one) if one.requires_grad else ():
                sizes[device] += min(size, one.numel() * one.element_size())  # it may be a view
        return sizes

    def _parameter(self, tensor: Any) -> None:
        self._count("weights", tensor)
        if self._with_gradients and getattr(tensor, "is_leaf", False):
            self._count("gradients", tensor.grad)

    def _module(self, module: Any, own: dict[str, Any]) -> None:
        for tensor in [*own.get("_parameters", {}).values(), *own.get("_buffers", {}).values()]:
            self._parameter(tensor)
            if not own.get("training", True):
                self.evaluated.add(id(tensor))
        if isinstance(module, self._torch.nn.parallel.DistributedDataParallel):
            # The buckets are no Python objects, but have room for exactly these parameters.
            kind = "gradients" if own.get("gradient_as_bucket_view") else "buckets"
            for device, size in self._sizes(own.get("_module_parameters", [])).items():
                self._buckets[device, kind] += size if "reducer" in own else 0
                self.needs[device]["buckets"] += size if kind == "buckets" else 0
                self.needs[device]["ranks"] = (
                    own["process_group"].size() if "process_group" in own else 1
                )

    def _optimizer(self, optimizer: Any, own: dict[str, Any]) -> None:
        groups, state = own.get("param_groups", []), own.get("state", {})
        if id(groups) in self._groups:  # Lightning wraps an optimizer in another
            return
        self._groups.add(id(groups))
        for values in list(state.values()):
            for value in list(values.values()) if isinstance(values, dict) else ():
                self._count("optimizer", value)
        ours = (one for one in type(optimizer).__mro__ if one.__module__.startswith("torch.optim"))
        name = next(ours).__name__
        for group in groups:
            for tensor in group["params"]:
                self._parameter(tensor)
            used = [one for one in group["params"] if not state or one in state]
            copies = _copies_in_state(name, group)
            for device, size in self._sizes(
                [one for one in used if id(one) not in self.trained]
            ).items():
                self.needs[device]["gradients"] += size
            self.trained.update(id(one) for one in used if one.requires_grad)
            for device, size in self._sizes(used).items():
                needs = self.needs[device]
                if "optim" in own:  # ZeroRedundancyOptimizer, whose own shard is another optimizer
                    needs["ranks"] = 1
                elif not state:
                    needs["unallocated"] += (copies or 0) * size
                    needs["unknown_optimizers"] += copies is None
                if name in _ADAMS and not group.get("fused") and group.get("foreach") is not False:
                    needs["workspace"] = max(needs["workspace"], size)


def _copies_in_state(name: str, group: dict[str, Any]) -> int | None:
    """How many tensors like each parameter the optimizer's first step will allocate."""
    copies = {"SGD": 0, "RMSprop": 1, **dict.fromkeys(_TWO_MOMENTS, 2)}.get(name)
    extras = sum(bool(group.get(option)) for option in ("amsgrad", "momentum", "centered"))
    return None if copies is None else copies + extras
