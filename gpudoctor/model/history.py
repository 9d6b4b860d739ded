"""What earlier checks saw, as it enters the evidence."""

from dataclasses import field

from gpudoctor.model.node import Counts
from gpudoctor.model.record import record


@record
class Episode:
    part: str  # a GPU's UUID, or a finding's subject
    host: str
    time: float  # when it began, in seconds since the epoch
    date: str  # the same, as a report writes a time
    fault: str
    summary: str
    is_error: bool
    boot: str
    # These three are by the kernel log's clock, which no sleep or change of date moves.
    first: float
    last: float
    sound_at: float | None = None  # when a check first found the GPU without a latched error
    latched: bool = False  # the GPU showed an error that stays until a reset
    cleared: bool = False

    @property
    def counts(self) -> bool:
        """Whether it counts toward a repeat offender."""
        return self.is_error and not self.cleared


@record
class KnownGpu:
    """Where a GPU was last seen. One that another has replaced has no address or index."""

    uuid: str
    host: str
    pci: str | None = None
    index: int | None = None
    name: str | None = None
    serial: str | None = None
    boot: str = ""

    def is_on(self, host: str, boot: str) -> bool:
        """Each container has a host name of its own, but they share the boot."""
        return self.host == host or self.boot == boot


@record
class History:
    episodes: list[Episode] = field(default_factory=list)  # oldest first
    counts: dict[str, Counts] = field(default_factory=dict)  # at the last check of this boot
    not_saved: str | None = None  # why this check could not be added to the file


@record
class Sighting:
    """A hardware fault that one check has seen, before the history gives it to an episode."""

    part: str | None  # None for a GPU of which only the address is known
    pci: str | None
    at: float
    fault: str
    summary: str
    is_error: bool = True
    latched: bool = False
    for_life: bool = False  # no reset or reboot ends it
    loaded_at: float | None = None  # when the driver had last been loaded
