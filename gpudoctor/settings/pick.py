"""The options of `pick`, as the command and the function share them."""

import re
import time
from dataclasses import dataclass, field, replace

from gpudoctor.model.errors import UsageError
from gpudoctor.model.request import Request
from gpudoctor.settings.quantities import parse_duration, parse_size, parse_wait

_TRIAL_SECONDS = 60.0


@dataclass(frozen=True)
class Wanted:
    count: int
    check: Request
    min_free: int | None = None
    allow_shared: bool = False
    mig: bool = False
    wait: float = 0.0
    came: float = field(default_factory=time.monotonic)  # which gives its place in the queue

    @property
    def look(self) -> Request:
        """The first, passive check. It does not wait for a ghost, since another GPU may do."""
        return replace(self.check, level="passive", topology=self.count > 1, outwaits_keepers=False)


def build_wanted(
    count: int | str,
    check: Request,
    min_free: int | str | None,
    allow_shared: bool,
    mig: bool,
    wait: float | str | None,
) -> Wanted:
    if not re.fullmatch(r"0*[1-9]\d{0,3}", str(count).strip(), re.A):
        raise UsageError(f"--count: {count!r} is not a number of GPUs, such as 1 or 4")
    if allow_shared and check.require_idle:
        raise UsageError("--allow-shared and --require-idle contradict each other")
    least = None if min_free is None else parse_size(min_free, "--min-free")
    return Wanted(int(count), check, least, bool(allow_shared), bool(mig), parse_wait(wait))


def trial_seconds(timeout: float | str | None) -> float:
    return _TRIAL_SECONDS if timeout is None else parse_duration(timeout, "--timeout")
