"""The shape of an entry in the catalogue."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from gpudoctor.catalog.weights import Weight


@dataclass(frozen=True)
class Phrase:
    text: str
    then: str = ""  # must follow; its named groups become the message's facts
    after: str = ""  # must come just before
    _: KW_ONLY
    example: str  # which is its test


class Decider(NamedTuple):
    """What tells a message's several meanings apart."""

    command: str
    lead: str = ""  # the words before it, where the usual ones will not do


_CHECK = Decider("gpudoctor check")


class Entry:
    def __init__(
        self,
        *phrases: str | Phrase,
        # What it shows: a code that the live check also meets, a fault, or one of several faults.
        cuda: int | None = None,
        nvml: int | None = None,
        fault: str = "",
        suspects: tuple[str, ...] = (),
        # Other faults print it too, so its `fault` is only the usual one and is never confirmed.
        # A message with `suspects` is a symptom as well. Every other message decides.
        is_a_symptom: bool = False,
        decided_by: Decider = _CHECK,  # what tells a symptom's causes apart
        unless: tuple[str, ...] = (),  # kinds of message beside which it says nothing
        harmless: str = "",  # or why it is no fault
        meaning: str = "",  # where it says more than its fault's title
        weight: Weight = "fatal",
        about_gpus: bool = True,
        recovers: bool = False,  # the program has got over the CUDA errors above it
    ) -> None:
        self.phrases, self.cuda, self.nvml = phrases, cuda, nvml
        self.fault, self.suspects, self.is_a_symptom = fault, suspects, is_a_symptom
        self.decided_by, self.unless, self.harmless = decided_by, unless, harmless
        self.meaning, self.weight = meaning, weight
        self.about_gpus, self.recovers = about_gpus, recovers

    @property
    def faults(self) -> tuple[str, ...]:
        return (self.fault,) if self.fault else self.suspects

    @property
    def is_mild(self) -> bool:
        """A job may print it and go on, whatever level it is logged at."""
        return bool(self.harmless) or self.weight in ("survivable", "routine")

    @property
    def is_a_fact(self) -> bool:
        """Whether it is only background for the rules, so that its repeats need not be read."""
        return not (self.faults or self.cuda or self.nvml or self.harmless or self.meaning)


def near(context: str, text: str, example: str) -> Phrase:
    return Phrase(text, after=f"(?:{context}).{{0,160}}", example=example)


PCI = r"(?P<pci>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})\.\d"
NO_DRIVER = ("driver-not-loaded", "container-no-gpu", "no-gpu")
CHECK_TORCH = Decider("gpudoctor check --python python")
FULL_CHECK = Decider("gpudoctor check --level full")
KERNEL_LOG = Decider("sudo dmesg | gpudoctor explain")
NCCL_WARNINGS = Decider(
    "export NCCL_DEBUG=WARN", "Set this before the job, and explain its new log:"
)
NCCL_CHECK = Decider("gpudoctor check --nccl")
