"""Which findings take a node out of service, and the reason that its scheduler is given."""

import re
from typing import NamedTuple

from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, Report

MARK = "(gpudoctor)"
# A reboot wipes the host's error counts and leaves the faulty part in place, and we have no test.
BY_HAND = ("host-hardware-error",)
_ASKS_A_PERSON = ": test, then resume"
_LONGEST_DETAIL = 200


class Reason(NamedTuple):
    """The scheduler keeps it through a reboot, so it is read back."""

    fault: str
    gpus: tuple[int, ...] = ()
    part: str = ""  # such as an RDMA port, where the fault is no GPU's
    detail: str = ""  # what differs from what was expected

    def __str__(self) -> str:
        """`sinfo -R` shows 20 characters, so the id comes first."""
        where = f"GPU {','.join(map(str, self.gpus))}" if self.gpus else self.part
        words = [self.fault, where, self.detail and f"- {self.detail}", MARK]
        return " ".join(filter(None, words)) + (_ASKS_A_PERSON if self.fault in BY_HAND else "")

    def is_about(self, other: "Reason") -> bool:
        """A figure in the detail may differ from look to look."""
        return self._replace(detail="") == other._replace(detail="")

    @classmethod
    def parse(cls, text: str) -> "Reason | None":
        """None unless it is ours. One that a person has added to has become theirs."""
        text = text.removesuffix(_ASKS_A_PERSON)
        if not text.endswith(f" {MARK}"):
            return None
        head, _, detail = text.removesuffix(f" {MARK}").partition(" - ")
        fault, _, where = head.partition(" ")
        if re.fullmatch(r"GPU \d{1,4}(,\d{1,4})*", where):
            return cls(fault, tuple(map(int, where[4:].split(","))), "", detail)
        return cls(fault, (), where, detail)

    @classmethod
    def at_the_start_of(cls, message: str) -> "Reason | None":
        return cls.parse("".join(message.partition(MARK)[:2]))


def drains(found: Finding) -> bool:
    """Whether it takes a node out. Dead links and switches do, though no test can confirm them."""
    is_certain = found.confidence == "confirmed" or (
        found.is_beyond_testing and not found.caused_by
    )
    return found.is_error and is_certain and not found.of_the_job


def reason_for(found: Finding) -> Reason:
    numbers = dict.fromkeys(gpu.index for gpu in found.gpus if gpu.index is not None)
    part = "" if numbers else plain(found.subject or "").replace(" - ", " ")
    compares = "expected" in found.facts or "baseline" in found.facts
    return Reason(found.id, tuple(numbers), part, plain(found.summary) if compares else "")


def plain(text: str) -> str:
    """Sites pass reasons through scripts, so these hold nothing that a shell would act on."""
    text = re.sub(r"[^\w#:,.%/* -]", "_", text.replace("'", ""), flags=re.ASCII)
    return text[:_LONGEST_DETAIL].strip(" .")


def is_another_vendors(look: Report) -> bool:
    """Slurm calls AMD's and Intel's GPUs `gpu` too. One image may give every node our driver."""
    host, cards = look.evidence.host, got(look.evidence.host.pci)
    if look.gpus or cards:
        return False
    has_our_driver = look.evidence.driver.nvml_library is not None
    return host.other_gpus == "compute" or (host.other_gpus == "display" and not has_our_driver)
