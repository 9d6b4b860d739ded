"""Kubernetes, as the decision sees it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from lightkube import ApiError

from gpudoctor.catalog.kernel_events import parse_events
from gpudoctor.diagnosis.occupancy.ghosts import ghost_keepers
from gpudoctor.hooks.kubernetes import kubelet
from gpudoctor.hooks.kubernetes.cap import free_the_slot, take_a_slot
from gpudoctor.hooks.kubernetes.cluster import OwnNode, condition_of, is_said_to_have_gpus, taint_of
from gpudoctor.hooks.service.decision import Place, gpus_present
from gpudoctor.hooks.service.keeper import Answer, Words
from gpudoctor.hooks.service.reasons import Reason, is_another_vendors
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.text.units import count_text, list_text, plural

LONGEST_LOAD = 600.0  # seconds
# The pod's own set-up, or a driver that is not installed yet, shows as one of these. If the fault
# is real, the device plugin offers no GPU, so no pod comes to harm.
_OF_THE_POD = (
    *("container-no-gpu", "container-lost-gpu", "container-runtime-broken", "device-permission"),
    *("cuda-library-missing", "driver-library-mismatch", "uvm-node-broken", "mig-no-instances"),
    *("driver-not-loaded", "driver-build-failed", "kernel-module-rejected"),
)
# These are normal for a while after the driver has been loaded.
_OF_A_START = ("fabric-manager-down", "nvlink-error", "gpu-missing", "no-gpu", "rdma-port-down")
_TO_START = 300  # seconds


class Settings(NamedTuple):
    node: str
    interval: float
    once: bool
    taint: bool
    max_nodes: int | None
    dry_run: bool
    kubelet: str
    driver_root: tuple[str, ...]
    metrics: tuple[str, int] | None
    policy: str | None
    history: str | None


class Kubernetes:
    def __init__(self, settings: Settings, own: OwnNode) -> None:
        self._settings, self._own, self._is_fresh = settings, own, True
        self.acts = settings.taint
        self.words = Words("mark it", "marked", "clear the mark", "cleared the mark")
        if self.acts:
            self.words = Words("taint it", "tainted", "lift the taint", "lifted the taint")

    @property
    def held(self) -> Reason | None:
        """The condition's message begins with it. A taint has room only for the fault's id."""
        condition, taint = condition_of(self._own.node), taint_of(self._own.node)
        message = (condition.message or "") if condition and condition.status == "True" else ""
        said = Reason.at_the_start_of(message)
        if taint and not (said and taint.value in (None, said.fault)):
            return Reason(taint.value or "unnamed")
        return said

    def place(self, look: Report) -> Place:
        if not self._is_fresh:
            self._own.read()
        self._is_fresh, node, host = False, self._own.node, look.evidence.host
        is_out, hidden = taint_of(node) is not None, host.hidden_gpus
        has_gpus = any([look.gpus, got(host.pci), is_said_to_have_gpus(node), condition_of(node)])
        return Place(
            held=self.held,
            is_out=is_out,
            is_anothers=not has_gpus or (is_another_vendors(look) and not condition_of(node)),
            in_use=self._user() if is_out else "",
            unseen=_unseen(look),
            excused=_OF_THE_POD + (_OF_A_START if hidden or _has_just_started(look) else ()),
            longest_load=LONGEST_LOAD,
        )

    def objection(self, look: Report, most_gpus: int) -> Reason | None:
        evidence, present = look.evidence, gpus_present(look)
        is_counted = got(evidence.driver.gpu_count) is not None and look.verdict != "unknown"
        is_excused = evidence.host.hidden_gpus or "gpu-missing" in evidence.request.ignore
        if present >= most_gpus or not is_counted or is_excused or _has_just_started(look):
            return None
        return Reason("gpu-missing", detail=f"The node had {most_gpus} GPUs, and has {present}")

    def take_out(self, reason: Reason, dry_run: bool) -> Answer:
        if not self.acts:
            return Answer()
        try:
            answer = take_a_slot(self._own, self._settings.max_nodes, dry_run)
            if not (answer.refusal or dry_run):
                self._own.set_taint(reason.fault)
        except ApiError as error:  # the condition must be written all the same
            return Answer(f"The taint could not be set: {error}.")
        return answer

    def reword(self, reason: Reason) -> None:
        if (taint := taint_of(self._own.node)) and taint.value != reason.fault:
            self._own.set_taint(reason.fault)

    def put_back(self) -> None:
        was_tainted = taint_of(self._own.node) is not None
        if was_tainted:
            self._own.lift_taint()
        if was_tainted or self.acts:  # a person may have lifted the taint, and left the slot
            with suppress(ApiError):  # then another node takes it over
                free_the_slot(self._own)

    def bystanders(self, look: Report, reason: Reason) -> str:
        return " ".join(self._bystanders(look, reason))

    def _bystanders(self, look: Report, reason: Reason) -> Iterator[str]:
        pods: dict[str, list[str]] = {}
        with suppress(kubelet.NoAnswer):
            pods = self._pods()
        for gpu in (gpu for gpu in look.evidence.gpus if gpu.index in reason.gpus):
            holders = [
                name
                for name, ids in pods.items()
                if any(kubelet.is_an_id_of(gpu, one) for one in ids)
            ]
            if holders:
                yield f"{gpu.label} is given to {_pods_text(holders)}."
            if reason.fault != "ghost-memory":
                continue
            keepers = (ghost_keepers(look.evidence, target).certain for target in gpu.targets)
            left_by = {kubelet.pod_of_process(one.pid) for some in keepers for one in some}
            if names := list(filter(None, left_by)):
                yield f"The ghost on {gpu.label} is of {_pods_text(names)}."

    def _pods(self) -> dict[str, list[str]]:
        """Under DRA the agent has a claim of its own."""
        pods = kubelet.gpus_of_pods(self._settings.kubelet)
        pods.pop(f"{self._own.client.namespace}/{os.environ.get('POD_NAME')}", None)
        return pods

    def _user(self) -> str:
        try:
            pods = list(self._pods())
        except kubelet.NoAnswer as error:
            return f"the kubelet must say so, and {error}"
        return f"the kubelet has given some to {_pods_text(pods)}" if pods else ""


def _unseen(look: Report) -> str:
    if hidden := look.evidence.host.hidden_gpus:
        return f"This pod cannot open {count_text(hidden, 'GPU')}."
    return "NVML did not start in this pod." if got(look.evidence.driver.gpu_count) is None else ""


def _pods_text(names: list[str]) -> str:
    return f"{plural('pod', len(names))} {list_text(sorted(names), 4)}"


def _has_just_started(look: Report) -> bool:
    host = look.evidence.host
    loads = (one.age for one in parse_events(got(host.kernel_log) or []) if one.kind == "loaded")
    return any(age is not None and age < _TO_START for age in (host.uptime, *loads))
