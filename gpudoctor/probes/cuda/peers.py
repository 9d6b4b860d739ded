"""A verified copy from one GPU straight to another."""

import os

from gpudoctor.probes.cuda.api import CudaError, allocate, ask_int, call, download, upload
from gpudoctor.probes.cuda.compute import first_difference
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.workers.server import put

_SIZE = 4 << 20
_TILE = 65537  # a prime, so a misplaced page does not match


def copy(source: int, destination: int) -> None:
    try:
        put(**_copy(source, destination))
    except CudaError as error:
        put(outcome="failed", detail=f"{error.call} failed with {error.name} ({error.code})")


def _copy(source: int, destination: int) -> dict[str, str]:
    sender, receiver = contexts[source], contexts[destination]
    # Without peer access the driver would copy through the host, which proves nothing.
    if not ask_int("cuDeviceCanAccessPeer", sender.device, receiver.device):
        return {"outcome": "no-access"}
    receiver.enter()
    there = allocate(_SIZE)
    sender.enter()
    here, sent = allocate(_SIZE), (os.urandom(_TILE) * (_SIZE // _TILE + 1))[:_SIZE]
    upload(here, sent)
    call("cuCtxEnablePeerAccess", receiver.handle, 0)
    call("cuMemcpyPeer", there, receiver.handle, here, sender.handle, _SIZE)
    call("cuCtxSynchronize")
    call("cuCtxDisablePeerAccess", receiver.handle)  # without NVSwitch a GPU has 8 peers at most
    call("cuMemFree_v2", here)
    receiver.enter()
    wrong = first_difference(sent, download(there, _SIZE))
    call("cuMemFree_v2", there)
    if wrong is None:
        return {"outcome": "passed"}
    return {"outcome": "wrong", "detail": f"byte {wrong:,} arrived changed"}
