"""What every repair provides, for the one flow to call."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, Report
from gpudoctor.remediation.plan import Plan, Step
from gpudoctor.remediation.survey import HostState
from gpudoctor.text.units import size_text


@dataclass(frozen=True)
class Consent:
    """Whom the user lets a repair stop."""

    stop_holders: bool = False
    stop: frozenset[int] = frozenset()
    can_confirm: bool = False  # there will be a prompt


class Planning(NamedTuple):
    state: HostState
    consent: Consent
    gpus: tuple[int, ...]  # those that were named for this repair
    earlier_steps: list[Step]  # of the plans that run first; a refused one does not


class Repair(ABC):
    """A subclass in a module of `repairs` is registered by being there."""

    name: ClassVar[str]  # with a `help`, this is its option too
    order: ClassVar[int]  # the lowest runs first
    help: ClassVar[str] = ""
    takes_gpus: ClassVar[bool] = False
    # It changes only files: it needs no GPU test, and is verified by planning it again.
    only_configures: ClassVar[bool] = False
    set_up: ClassVar[str] = "The set-up is in place."  # said once such a repair is verified
    reloads_uvm: ClassVar[bool] = False

    def cures(self, cause: Finding) -> bool:
        """Whether plain `fix` plans it for this error."""
        return False

    def offered_for(self, report: Report) -> list[Finding]:
        """The lesser findings for which plain `fix` plans it, where there is no error."""
        return []

    @abstractmethod
    def plan(self, planning: Planning) -> list[Plan]:
        """It may read the machine, and changes nothing."""

    def is_needless(self, plan: Plan, look: Report) -> bool:
        """Whether a plan that the second look no longer makes is shown to be needless."""
        return False

    def proof(self, plan: Plan, before: Report, after: Report) -> str | None:
        """The sentence that shows that it worked, or None if nothing does."""
        targets = (one for one in after.evidence.targets if plan.gpu in (None, one.gpu.index))
        results = (got(one.device.test.memory) for one in targets if one.device.test.passed)
        size = sum(result.verified for result in results if result)
        return (
            f"CUDA works: a fresh process allocated and verified {size_text(size)}."
            if size
            else None
        )

    def if_still_faulty(self, causes: list[Finding]) -> str | None:
        return None

    def state_after_failure(self, plan: Plan) -> str | None:
        return None
