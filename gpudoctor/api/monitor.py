"""`gpudoctor.monitor`"""

import os
import sys

from gpudoctor.model.codec import decode
from gpudoctor.model.trace import Census
from gpudoctor.model.watch import GpuUse, ProcessUse, WatchEvidence
from gpudoctor.settings.request import build_request
from gpudoctor.watch.censuses import add_censuses
from gpudoctor.watch.sampler import Sampler
from gpudoctor.watch.summary import figures_of
from gpudoctor.watch.tracer.observer import Observer


class Monitor:
    """Samples every visible GPU while its `with` block runs. Read it during the block, or after."""

    def __init__(self, timeout: float | str | None = None) -> None:
        self._request = build_request(level="passive", timeout=timeout, policy="")
        self._sampler: Sampler | None = None
        self._observer: Observer | None = None
        self._has_failed = False

    def __enter__(self) -> "Monitor":
        self._sampler = Sampler(self._request, job=os.getpid())
        self._sampler.started.wait(self._request.timeout + 1)
        self._observer = _observer()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._has_failed = kind is not None
        self._observer = self._observer or _observer()  # the block may have imported torch
        if self._observer:
            self._observer.stop()
        if self._sampler:
            self._sampler.stop()

    @property
    def gpus(self) -> list[GpuUse]:
        return figures_of(self._sampler).gpus if self._sampler else []

    @property
    def processes(self) -> list[ProcessUse]:
        if self._sampler is None:
            return []
        watch = WatchEvidence(figures_of(self._sampler))
        taken = self._observer.censuses if self._observer else []
        censuses = [decode(Census, {**one, "pid": os.getpid()}, "census") for one in taken]
        add_censuses(watch, self._sampler.stats, censuses, self._has_failed)
        return watch.figures.processes


def _observer() -> Observer | None:
    torch = sys.modules.get("torch")
    return Observer(torch) if hasattr(getattr(torch, "cuda", None), "_lazy_call") else None


def monitor(*, timeout: float | str | None = None) -> Monitor:
    """A context manager for the peak and mean use of every GPU. It starts no CUDA here.

    If this process uses torch, its entries in `processes` also say what fills its memory.
    Where there is no GPU, or the driver does not answer, its lists are empty.
    """
    return Monitor(timeout)
