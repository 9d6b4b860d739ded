"""`gpudoctor.monitor`"""

import os

from gpudoctor.model.watch import GpuUse, ProcessUse
from gpudoctor.settings.request import build_request
from gpudoctor.watch.sampler import Sampler
from gpudoctor.watch.summary import figures_of


class Monitor:
    """Samples every visible GPU while its `with` block runs. Read it during the block, or after."""

    def __init__(self, timeout: float | str | None = None) -> None:
        self._request = build_request(level="passive", timeout=timeout, policy="")
        self._sampler: Sampler | None = None

    def __enter__(self) -> "Monitor":
        self._sampler = Sampler(self._request, job=os.getpid())
        self._sampler.started.wait(self._request.timeout + 1)
        return self

    def __exit__(self, *_: object) -> None:
        if self._sampler:
            self._sampler.stop()

    @property
    def gpus(self) -> list[GpuUse]:
        return figures_of(self._sampler).gpus if self._sampler else []

    @property
    def processes(self) -> list[ProcessUse]:
        return figures_of(self._sampler).processes if self._sampler else []


def monitor(*, timeout: float | str | None = None) -> Monitor:
    """A context manager for the peak and mean use of every GPU. It starts no CUDA here.

    Where there is no GPU, or the driver does not answer, its lists are empty.
    """
    return Monitor(timeout)
