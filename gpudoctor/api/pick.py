"""`gpudoctor.pick`"""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from gpudoctor.checker import run_check
from gpudoctor.launch.candidates import candidate
from gpudoctor.launch.chooser import Candidate, Chooser
from gpudoctor.launch.picker import Picker
from gpudoctor.launch.single_check import first_look
from gpudoctor.launch.trials import try_function
from gpudoctor.model.errors import UsageError
from gpudoctor.model.request import Level
from gpudoctor.report.untested import notice
from gpudoctor.settings.pick import Wanted, build_wanted, trial_seconds
from gpudoctor.settings.request import build_request
from gpudoctor.system import leases
from gpudoctor.system.procfs import read_text
from gpudoctor.system.rank_env import local_rank

_VISIBLE = "CUDA_VISIBLE_DEVICES"


class Lease:
    """GPUs that are this process's until `release`, the end of its `with` block, or its own end.

    Inside the block, CUDA_VISIBLE_DEVICES names them, so the first is `cuda:0`.
    """

    def __init__(self, gpus: list[Candidate], visible_devices: str, held: bool = True) -> None:
        self.gpus, self.visible_devices = tuple(gpus), visible_devices
        self._held = [gpu.uuid for gpu in gpus if held]
        self._earlier: dict[str, str | None] = {}

    def release(self) -> None:
        leases.release(self._held)
        self._held = []

    def __enter__(self) -> "Lease":
        if _cuda_has_started() and os.environ.get(_VISIBLE) != self.visible_devices:
            self.release()
            raise UsageError(
                "CUDA has already started in this process, and would ignore the choice. Pick "
                "before anything uses torch.cuda, is_available() included"
            )
        changes = {_VISIBLE: self.visible_devices}
        if self._held:
            changes[leases.HOLDER_VARIABLE] = leases.identity()
        self._earlier = {name: os.environ.get(name) for name in changes}
        os.environ.update(changes)
        return self

    def __exit__(self, *_: object) -> None:
        for name, value in self._earlier.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        self.release()

    def __repr__(self) -> str:
        return f"<Lease of {self.visible_devices}>"


def pick(
    count: int = 1,
    *,
    min_free: int | str | None = None,
    allow_shared: bool = False,
    mig: bool = False,
    wait: float | str | None = None,
    fits: Callable[[Candidate], object] | None = None,
    chooser: Chooser | None = None,
    level: Level = "quick",
    timeout: float | str | None = None,
    ignore: str | Iterable[str] = (),
    policy: str | os.PathLike[str] | None = None,
    history: str | os.PathLike[str] | None = None,
) -> Lease:
    """Lease `count` working, free GPUs, or raise `NotEnoughGpusError`. CUDA is not started here.

    `fits` is called in a forked process that sees only the candidate, as `cuda:0`. The GPU is
    passed over if it raises, returns a false value other than None, or outlasts `timeout`.
    """
    check = build_request(
        level=level, timeout=timeout, ignore=ignore, policy=policy, history=history
    )
    wanted = build_wanted(count, check, min_free, allow_shared, mig, wait)
    if chooser is not None and not isinstance(chooser, Chooser):
        raise UsageError(f"chooser: {chooser!r} is not an instance of gpudoctor.Chooser")
    if fits is not None and not callable(fits):
        raise UsageError(f"fits: {fits!r} is not a function")
    if inherited := _inherited(wanted):
        return inherited
    if fits and _cuda_has_started():
        raise UsageError("fits: CUDA has already started in this process, so a fork cannot use it")
    trial = partial(try_function, fits, trial_seconds(timeout)) if fits else None
    look = run_check(wanted.look if chooser else first_look(wanted))
    picked = Picker(wanted, chooser or Chooser(), trial).pick(look)
    if line := notice(picked.report):
        print(f"gpudoctor: {line}", file=sys.stderr)
    return Lease(picked.gpus, picked.visible)


def _inherited(wanted: Wanted) -> Lease | None:
    """Lightning runs the script again for each further rank, which must get the same GPUs."""
    if local_rank() is None or leases.HOLDER_VARIABLE not in os.environ:
        return None
    ours = {lease.uuid for lease in leases.listed() if lease.ours}
    look = run_check(replace(wanted.look, topology=False))
    targets = look.evidence.targets
    if len(targets) != wanted.count or any(target.device.uuid not in ours for target in targets):
        return None
    gpus = [candidate(look, target, wanted, sharers=[]) for target in targets]
    return Lease(gpus, os.environ.get(_VISIBLE, ""), held=False)


def _cuda_has_started() -> bool:
    """cuInit maps the control node. NVML alone does not."""
    return " /dev/nvidiactl" in (read_text("/proc/self/maps") or "")
