"""The evidence, with the conclusions that several rules start from."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from gpudoctor.catalog.kernel_events import (
    NODE_PREFIXES,
    Event,
    Kind,
    NodeKind,
    address_in,
    parse_line,
)
from gpudoctor.catalog.matching import kernel_messages, rank_messages
from gpudoctor.catalog.messages import CATALOG
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.driver.waking import SECONDS_TO_WAKE, gpus_to_wake
from gpudoctor.diagnosis.gpu.active_tests import GpuTest, tests_at
from gpudoctor.diagnosis.occupancy.usage import Usage, usage_of
from gpudoctor.diagnosis.superseded import curing_load, is_cured, still_standing
from gpudoctor.diagnosis.weight import Gravity, State, weigh
from gpudoctor.model.evidence import Evidence, Stall
from gpudoctor.model.gpu import RECOVERY_NONE, RECOVERY_REBOOT, Gpu, Target
from gpudoctor.model.host import LogLine, PciGpu
from gpudoctor.model.logs import Ending, EndingKind, Message
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.report import Finding, GpuRef
from gpudoctor.model.request import Level
from gpudoctor.text.units import HOUR


class NvmlFailure(NamedTuple):
    code: int | None
    seen: list[str]
    is_logged: bool = False


class Context:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.host, self.driver, self.request = evidence.host, evidence.driver, evidence.request
        self.gpus, self.targets = evidence.gpus, evidence.targets
        self.answering = [gpu for gpu in self.gpus if got(gpu.answered)]
        self.has_job_output = evidence.text is not None or evidence.job is not None
        self.findings: list[Finding] = []  # while the rules run, only one that is `last` sees any

    @cached_property
    def _kernel_log(self) -> list[tuple[LogLine, Event | None]]:
        """The lines since the driver was last loaded, and every line that was pasted."""
        kept: list[tuple[LogLine, Event | None]] = []
        for line in got(self.host.kernel_log) or []:
            if line.text.startswith(NODE_PREFIXES):
                continue
            event = parse_line(line)
            if event and event.kind == "loaded" and not line.quote:
                kept = [entry for entry in kept if entry[0].quote]
            else:
                kept.append((line, event))
        return kept

    @cached_property
    def _node_events(self) -> list[Event]:
        lines = (
            one for one in got(self.host.kernel_log) or [] if one.text.startswith(NODE_PREFIXES)
        )
        return list(filter(None, map(parse_line, lines)))

    def node_events(self, *kinds: NodeKind) -> list[Event]:
        return [event for event in self._node_events if event.kind in kinds]

    @cached_property
    def _all_events(self) -> list[Event]:
        return [event for _, event in self._kernel_log if event]

    @cached_property
    def curing_load(self) -> Event | None:
        return curing_load(self._all_events)

    @cached_property
    def events(self) -> list[Event]:
        """Oldest first, and then those that were pasted."""
        return [event for event in self._all_events if not is_cured(event, self.curing_load)]

    def events_of(self, kind: Kind) -> list[Event]:
        return [event for event in self.events if event.kind == kind]

    def pasted_events(self, kind: Kind) -> list[Event]:
        return [event for event in self.events_of(kind) if event.age is None]

    @cached_property
    def messages(self) -> list[Message]:
        """The messages of the logs, the kernel and the job's ranks that still matter."""
        text, job = self.evidence.text, self.evidence.job
        found = [message for message in text.messages if message.kind in CATALOG] if text else []
        found = still_standing(found, self._all_events, bool(self.answering))
        found += kernel_messages([line for line, event in self._kernel_log if not event])
        if job:
            found += rank_messages(job)
        return list(filter(self.gravity, found))

    def gravity(self, message: Message) -> Gravity | None:
        entry = CATALOG[message.kind]
        state = self.state_at(address_in(message.facts.get("pci", "")), message.age, entry.fault)
        weight = entry.weight
        if weight == "survivable" and message.survived:
            weight = "note"
        elif weight == "survivable":
            weight = "job" if self._died_unexplained else "routine"
        return weigh(weight, message.age, state) if state else None

    @cached_property
    def _died_unexplained(self) -> bool:
        """The job failed, and neither a bug of its own nor a fatal message says why."""
        text, watch = self.evidence.text, self.evidence.watch
        if watch and not watch.figures.exit_code:
            return False
        if text is None or not text.endings or text.allocations or self.ending("bug"):
            return False
        entries = (CATALOG[one.kind] for one in text.messages if one.kind in CATALOG)
        return not any(one.weight == "fatal" and one.fault for one in entries)

    def ending(self, *kinds: EndingKind) -> Ending | None:
        """The text's ending of the first of these kinds that it has."""
        endings = self.evidence.text.endings if self.evidence.text else []
        return next((one for kind in kinds for one in endings if one.kind == kind), None)

    def shows(self, *kinds: str) -> bool:
        return bool(self.messages_of(*kinds))

    def messages_of(self, *kinds: str) -> list[Message]:
        """The messages of these kinds, without kernel lines from which the GPU has recovered."""
        return [
            message
            for message in self.messages
            if message.kind in kinds and (message.age is None or self._is_an_error(message))
        ]

    def _is_an_error(self, message: Message) -> bool:
        gravity = self.gravity(message)
        return gravity is not None and gravity.severity == "error"

    def state_at(self, address: str | None, age: float | None, fault: str) -> State | None:
        """How the GPU at that address is now, or any GPU. None if it is not ours to judge."""
        gpus = [gpu for gpu in self.gpus if address in (None, gpu.pci)]
        if age is None:
            return "recovered" if any(map(has_passed, gpus)) else "untested"
        if not (address and gpus) and not self.evidence.whole_node:
            return None
        if not gpus:  # NVML may have dropped it for the very reason that the line gives
            known = all(gpu.pci for gpu in self.gpus)
            return "absent" if known and not self._is_given_away(address) else None
        states = {self._state_of(gpu, age, fault) for gpu in gpus}
        if "failing" in states:
            return "failing"
        return "recovered" if "recovered" in states else "untested"

    def _is_given_away(self, address: str | None) -> bool:
        cards = [card for card in got(self.host.pci) or [] if address in (None, card.address)]
        return bool(cards) and not any(card in self.cards for card in cards)

    def _state_of(self, gpu: Gpu, age: float, fault: str) -> State:
        if gpu.lost or any(map(self.is_driver_stall, self.stalls(gpu))):
            return "failing"
        answers = bool(got(gpu.answered))
        if fault == "gpu-fell-off-bus" and answers:
            return "recovered"
        action = got(gpu.recovery_action)
        # After a UVM fault every GPU asks for a reboot, which says nothing of this one's hardware.
        if action not in (None, RECOVERY_NONE, RECOVERY_REBOOT):
            return "failing"
        tests = [target.device.test for target in gpu.targets]
        if age < HOUR and any(test.failure or test.wrong_data for test in tests):
            return "failing"
        if action == RECOVERY_NONE or has_passed(gpu) or (fault == "gpu-init-failed" and answers):
            return "recovered"
        return "untested"

    @cached_property
    def usages(self) -> dict[Target, Usage]:
        return {target: usage_of(self.evidence, target) for target in self.targets}

    @cached_property
    def fullest(self) -> "Context":
        """The evidence of the moment at which a watched job held most, or else this evidence."""
        watch = self.evidence.watch
        return Context(replace(self.evidence, gpus=watch.fullest, watch=None)) if watch else self

    @cached_property
    def nvml_failure(self) -> NvmlFailure:
        """Why NVML did not start, for us or else in a log. CUDA may list the GPUs without it."""
        count = self.driver.gpu_count
        if isinstance(count, Unavailable) and count.code is not None and not self.gpus:
            return NvmlFailure(count.code, [f"NVML did not start: {count.why} ({count.code})."])
        if logged := [message for message in self.messages if CATALOG[message.kind].nvml]:
            return NvmlFailure(CATALOG[logged[0].kind].nvml, list(map(cite, logged)), True)
        return NvmlFailure(None, ["NVML lists no GPU."])

    @property
    def cards(self) -> list[PciGpu]:
        """NVIDIA GPUs on the bus, less those handed to virtual machines."""
        reserved = ("vfio-pci", "pci-stub", "pciback", "nvgrace_gpu_vfio_pci")
        return [card for card in got(self.host.pci) or [] if card.driver not in reserved]

    @property
    def cuda_works(self) -> bool:
        return any(target.device.test.passed for target in self.targets)

    def tests_at(self, level: Level) -> list[GpuTest]:
        return [one for one in tests_at(level) if one.name in self.evidence.known_tests]

    def stalls(self, gpu: Gpu) -> list[Stall]:
        return [stall for stall in self.evidence.stalls if stall.gpu == gpu.index]

    @cached_property
    def asleep(self) -> int:
        return gpus_to_wake(self.evidence)

    def is_hang(self, stall: Stall) -> bool:
        """A call that began just before a short deadline, or is waking GPUs, has not hung."""
        patience = min(5.0, max(0.5, self.request.timeout / 4))
        patience += SECONDS_TO_WAKE * max(0, self.asleep - 1)
        return stall.outcome == "timed-out" and stall.in_driver and stall.seconds >= patience

    def is_driver_stall(self, stall: Stall) -> bool:
        return self.is_hang(stall) or (stall.outcome == "crashed" and stall.in_driver)

    def by_uuid(self, uuid: str) -> Target | None:
        return next((target for target in self.targets if target.device.uuid == uuid), None)

    def ref_at(self, address: str) -> GpuRef:
        return next((ref(gpu) for gpu in self.gpus if gpu.pci == address), unlisted(address))

    @property
    def has_slept(self) -> bool:
        return self.host.has_slept or bool(self.pasted_events("resumed")) or self.shows("resumed")

    def refs_at(self, index: int | None) -> list[GpuRef]:
        return [ref(gpu) for gpu in self.gpus if gpu.index == index]


def ref(subject: Gpu | Target) -> GpuRef:
    gpu = subject.gpu if isinstance(subject, Target) else subject
    instance = subject.instance if isinstance(subject, Target) else None
    index = gpu.index if gpu.numbered else None
    return GpuRef(index, gpu.uuid, gpu.pci, instance.uuid if instance else None)


def unlisted(address: str) -> GpuRef:
    return GpuRef(None, None, address or None, None)


def has_passed(gpu: Gpu) -> bool:
    return any(target.device.test.passed for target in gpu.targets)
