"""The evidence, with the conclusions that several rules start from."""

from dataclasses import replace
from functools import cached_property

from gpudoctor.catalog.kernel_events import Event, parse_events
from gpudoctor.catalog.messages import CATALOG
from gpudoctor.criteria.occupancy import Usage, usage_of
from gpudoctor.criteria.waking import SECONDS_TO_WAKE, gpus_to_wake
from gpudoctor.model.evidence import Evidence, Stall
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.host import PciGpu
from gpudoctor.model.logs import LogEvidence, Message
from gpudoctor.model.readings import error_code, got
from gpudoctor.model.report import GpuRef
from gpudoctor.text.units import duration_text


class Context:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.host, self.driver, self.request = evidence.host, evidence.driver, evidence.request
        self.gpus, self.targets = evidence.gpus, evidence.targets
        self.only_text = evidence.only_text
        self.messages = [m for m in (evidence.text or LogEvidence()).messages if m.kind in CATALOG]

    def messages_of(self, *kinds: str) -> list[Message]:
        """The messages of these kinds in the logs."""
        return [message for message in self.messages if message.kind in kinds]

    def nvml_messages(self) -> list[Message]:
        return [message for message in self.messages if CATALOG[message.kind].nvml]

    @cached_property
    def usages(self) -> dict[Target, Usage]:
        return {target: usage_of(self.evidence, target) for target in self.targets}

    @cached_property
    def events(self) -> list[Event]:
        """What the kernel logged since the driver was last loaded, oldest first.

        A pasted log is about the past, so all of it counts.
        """
        events = parse_events(got(self.host.kernel_log) or [])
        loads = [position for position, event in enumerate(events) if event.kind == "loaded"]
        return events[loads[-1] + 1 :] if loads and not self.only_text else events

    @cached_property
    def fullest(self) -> "Context":
        """The moment at which a watched job held most. For a check, the present."""
        watch = self.evidence.watch
        return Context(replace(self.evidence, gpus=watch.fullest, watch=None)) if watch else self

    def events_of(self, kind: str) -> list[Event]:
        return [event for event in self.events if event.kind == kind]

    @property
    def nvml_error(self) -> int | None:
        """Why NVML did not start. None also where CUDA listed the GPUs without it."""
        if self.only_text:
            return next((CATALOG[message.kind].nvml for message in self.nvml_messages()), None)
        return None if self.gpus else error_code(self.driver.gpu_count)

    @property
    def cards(self) -> list[PciGpu]:
        """NVIDIA GPUs on the bus, less those handed to virtual machines."""
        reserved = ("vfio-pci", "pci-stub", "pciback", "nvgrace_gpu_vfio_pci")
        return [card for card in got(self.host.pci) or [] if card.driver not in reserved]

    @property
    def cuda_works(self) -> bool:
        return any(target.device.test.passed for target in self.targets)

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
        return self.host.has_slept or (self.only_text and bool(self.events_of("resumed")))

    def refs_at(self, index: int | None) -> list[GpuRef]:
        return [ref(gpu) for gpu in self.gpus if gpu.index == index]


def ref(subject: Gpu | Target) -> GpuRef:
    gpu = subject.gpu if isinstance(subject, Target) else subject
    instance = subject.instance if isinstance(subject, Target) else None
    index = gpu.index if gpu.numbered else None
    return GpuRef(index, gpu.uuid, gpu.pci, instance.uuid if instance else None)


def unlisted(address: str) -> GpuRef:
    return GpuRef(None, None, address or None, None)


def quote(event: Event) -> str:
    if event.quote:
        return str(event.quote)
    when = "during this check" if event.age < 0 else f"{duration_text(event.age)} ago"
    return f"Kernel log, {when}: {event.text[:220]}"


def reset_command(gpu: Gpu) -> str:
    if gpu.numbered or gpu.uuid:
        return f"gpudoctor fix --reset-gpu {gpu.index if gpu.numbered else gpu.uuid}"
    return reset_by_address(gpu.pci)


def reset_by_address(address: str | None) -> str:
    """Without one, a check on that machine says which GPU it is."""
    return f"sudo nvidia-smi --gpu-reset -i {address}" if address else "gpudoctor check"
