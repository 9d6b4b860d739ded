"""The cap. A node takes one of a fixed number of leases before it taints itself.

The API server lets only one lease have a name, so the cap holds with no controller.
"""

import random
import time
from http import HTTPStatus

from lightkube import ApiError, Client
from lightkube.models.coordination_v1 import LeaseSpec
from lightkube.models.meta_v1 import ObjectMeta, OwnerReference
from lightkube.resources.coordination_v1 import Lease
from lightkube.resources.core_v1 import Node

from gpudoctor.hooks.kubernetes.cluster import (
    OwnNode,
    condition_of,
    is_a,
    is_said_to_have_gpus,
    now,
    taint_of,
)
from gpudoctor.hooks.service.decision import cap
from gpudoctor.hooks.service.keeper import Answer, over_the_cap

_SLOT, _HOLDER = "gpudoctor-slot-{}", "gpudoctor/node-uid"
_CENSUS, _COUNT = "gpudoctor-census", "gpudoctor/gpu-nodes"
_TO_TAINT = 300  # seconds after which a slot whose node has no taint is free again
_TO_COUNT, _NODES_AT_ONCE = 20, 100


def take_a_slot(own: OwnNode, max_nodes: int | None, dry_run: bool) -> Answer:
    limit = max_nodes
    while True:
        slots = list(own.client.list(Lease, labels={_HOLDER: None}))
        if any(_metadata(slot).labels == {_HOLDER: own.uid} for slot in slots):
            return Answer()
        if dry_run and max_nodes is None and len(slots) < cap(0):
            return Answer()  # a dry run cannot share its count, so it spares itself one
        limit = cap(_gpu_nodes(own.client, dry_run)) if limit is None else limit
        wait, taken = (limit / 10) ** 2, {_metadata(slot).name for slot in slots}
        # Slots from a time of a higher cap count too, so only so many names are on offer.
        names = [name for name in map(_SLOT.format, range(limit)) if name not in taken]
        free = names[: max(0, limit - len(slots))]
        try:
            if free and not dry_run:
                own.client.create(_slot(own, random.choice(free)))
            if free or (len(slots) == limit > 0 and _take_over(own, random.choice(slots), dry_run)):
                return Answer(wait=wait if dry_run else 0)
        except ApiError as error:
            if not is_a(error, HTTPStatus.CONFLICT):
                raise
            if len(free) > 1:  # another node was quicker
                continue
        return over_the_cap(limit, wait)


def free_the_slot(own: OwnNode) -> None:
    for slot in own.client.list(Lease, labels={_HOLDER: own.uid}):
        own.client.delete(Lease, str(_metadata(slot).name))


def _slot(own: OwnNode, name: str | None, version: str | None = None) -> Lease:
    """It belongs to the node, so that Kubernetes deletes the two together."""
    owner = OwnerReference(apiVersion="v1", kind="Node", name=own.name, uid=own.uid)
    metadata = ObjectMeta(
        name=name, resourceVersion=version, labels={_HOLDER: own.uid}, ownerReferences=[owner]
    )
    return Lease(metadata=metadata, spec=LeaseSpec(holderIdentity=own.name, renewTime=now()))


def _take_over(own: OwnNode, slot: Lease, dry_run: bool) -> bool:
    """Its node's agent may have gone, and a person may have lifted that taint."""
    try:
        holder = own.client.get(Node, (slot.spec and slot.spec.holderIdentity) or "-")
        if taint_of(holder) or _age(slot) < _TO_TAINT:
            return False
    except ApiError as error:
        if not is_a(error, HTTPStatus.NOT_FOUND):
            raise
    if not dry_run:
        own.client.replace(_slot(own, _metadata(slot).name, _metadata(slot).resourceVersion))
    return True


def _gpu_nodes(client: Client, dry_run: bool) -> int:
    """One agent counts for all, since a list of every node is the dearest thing to ask for."""
    until = time.monotonic() + _TO_COUNT
    while True:
        census = next(iter(client.list(Lease, fields={"metadata.name": _CENSUS})), None)
        text = (_metadata(census).annotations or {}).get(_COUNT, "") if census else ""
        known = int(text) if text.isdecimal() else None
        is_fresh = census is not None and _age(census) < max(_TO_COUNT, (known or 0) / 5)
        if known is not None and (is_fresh or dry_run):
            return known
        if not is_fresh and dry_run:
            return _count(client)
        if not is_fresh and _gets_to_count(client, census):
            count = _count(client)
            client.patch(Lease, _CENSUS, {"metadata": {"annotations": {_COUNT: str(count)}}})
            return count
        if time.monotonic() > until:
            return known or 0
        time.sleep(0.5)


def _gets_to_count(client: Client, census: Lease | None) -> bool:
    """False if another agent was quicker."""
    metadata = _metadata(census) if census else ObjectMeta(name=_CENSUS)
    turn = Lease(metadata=metadata, spec=LeaseSpec(renewTime=now()))
    try:
        client.replace(turn) if census else client.create(turn)
    except ApiError as error:
        if is_a(error, HTTPStatus.CONFLICT):
            return False
        raise
    return True


def _count(client: Client) -> int:
    nodes = client.list(Node, chunk_size=_NODES_AT_ONCE)
    return sum(is_said_to_have_gpus(node) or condition_of(node) is not None for node in nodes)


def _metadata(lease: Lease) -> ObjectMeta:
    return lease.metadata or ObjectMeta()


def _age(lease: Lease) -> float:
    renewed = lease.spec and lease.spec.renewTime
    return abs((now() - renewed).total_seconds()) if renewed else float("inf")
