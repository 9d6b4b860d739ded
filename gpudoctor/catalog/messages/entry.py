"""The shape of an entry in the table."""

from typing import NamedTuple

from gpudoctor.model.report import Action, Severity


class Phrase(NamedTuple):
    text: str
    then: str = ""  # must follow; its named groups become the message's facts
    after: str = ""  # must come just before


class Entry(NamedTuple):
    phrases: tuple[str | Phrase, ...]
    # What it shows: a code that the live check also meets, or a fault, or one of several faults.
    cuda: int | None = None
    nvml: int | None = None
    fault: str = ""
    suspects: str = ""
    harmless: str = ""  # or why it is no fault
    # Where these are empty, the rule's own words are used.
    summary: str = ""
    advice: str = ""
    command: str = ""  # for suspects, the one that tells them apart
    action: Action = "fix-setup"
    severity: Severity = "error"


def near(context: str, text: str) -> Phrase:
    return Phrase(text, after=f"(?:{context}).{{0,160}}")


PCI = r"(?P<pci>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})\.\d"
NO_DRIVER = "driver-not-loaded container-no-gpu no-gpu"
CHECK_TORCH = "gpudoctor check --python python"
