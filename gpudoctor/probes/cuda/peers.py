"""A verified copy from one GPU straight to another."""

from __future__ import annotations

import os

from gpudoctor.probes.cuda.api import CudaError, allocate, ask_int, call, download, upload
from gpudoctor.probes.cuda.copies import first_difference
from gpudoctor.probes.cuda.device import contexts
from gpudoctor.probes.records import PeerCopy

_SIZE = 4 << 20
_TILE = 65537  # a prime, so a misplaced page does not match


def run(copy: PeerCopy, source: int, destination: int, repeats: int = 0) -> None:
    """Each of the `repeats` sends back what arrived, and then forth again."""
    try:
        _copy(copy, source, destination, repeats)
    except CudaError as error:
        copy.outcome, copy.detail = (
            "failed",
            f"{error.call} failed with {error.name} ({error.code})",
        )


def _copy(copy: PeerCopy, source: int, destination: int, repeats: int) -> None:
    sender, receiver = contexts[source], contexts[destination]
    # Without peer access the driver would copy through the host, which proves nothing.
    if not ask_int("cuDeviceCanAccessPeer", sender.device, receiver.device):
        copy.outcome = "no-access"
        return
    receiver.enter()
    there = allocate(_SIZE)
    sender.enter()
    here, sent = allocate(_SIZE), (os.urandom(_TILE) * (_SIZE // _TILE + 1))[:_SIZE]
    upload(here, sent)
    call("cuCtxEnablePeerAccess", receiver.handle, 0)
    call("cuMemcpyPeer", there, receiver.handle, here, sender.handle, _SIZE)
    for _ in range(repeats):
        call("cuMemcpyPeer", here, sender.handle, there, receiver.handle, _SIZE)
        call("cuMemcpyPeer", there, receiver.handle, here, sender.handle, _SIZE)
    call("cuCtxSynchronize")
    call("cuCtxDisablePeerAccess", receiver.handle)  # without NVSwitch a GPU has 8 peers at most
    call("cuMemFree_v2", here)
    receiver.enter()
    wrong = first_difference(sent, download(there, _SIZE))
    call("cuMemFree_v2", there)
    if wrong is None:
        copy.outcome = "passed"
    else:
        copy.outcome, copy.detail = "wrong", f"byte {wrong:,} arrived changed"
