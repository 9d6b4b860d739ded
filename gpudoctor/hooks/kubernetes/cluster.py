"""The API server, and this node's object in it."""

import os
import re
from datetime import datetime, timezone
from http import HTTPStatus
from typing import Any, NamedTuple

from lightkube import ApiError, Client, KubeConfig
from lightkube.models.core_v1 import EventSource, NodeCondition, ObjectReference, Taint
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources.core_v1 import Event, Node
from lightkube.types import PatchType

from gpudoctor.model.errors import UsageError

CONDITION, TAINT = "GpuUnhealthy", "gpudoctor/unhealthy"
_MOST_TRIES = 5
# The GPU Operator's marks on a node whose driver or MIG layout it is changing.
_AT_WORK = {
    "nvidia.com/gpu-driver-upgrade-state": "(pod-deletion|drain|pod-restart|validation)-required",
    "nvidia.com/mig.config.state": "pending|rebooting",
    "nvidia.com/gpu.deploy.device-plugin": ".*paused-for-.*",
}


class Condition(NamedTuple):
    status: str
    reason: str
    message: str


def connect() -> Client:
    """As kubectl does, or a pod. The files are read anew each time, since tokens rotate."""
    paths = [path for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    try:
        if not paths and "KUBERNETES_SERVICE_HOST" in os.environ:
            return Client(KubeConfig.from_service_account())
        files = [KubeConfig.from_file(path) for path in paths or ["~/.kube/config"]]
        return Client(next((one for one in files if one.current_context), files[0]))
    except Exception as error:  # lightkube passes on whatever its parsers raise
        what = " ".join(str(error).split())[:300] if _is_safe_to_show(error) else "it is malformed"
        raise UsageError(f"no cluster was found, in KUBECONFIG or as a pod: {what}") from None


def _is_safe_to_show(error: Exception) -> bool:
    """A YAML error quotes its line, which may hold a token."""
    return isinstance(error, OSError) or type(error).__module__.startswith("lightkube")


def now() -> datetime:
    return datetime.now(timezone.utc)


def is_a(error: ApiError, code: HTTPStatus) -> bool:
    return error.status.code == code


def condition_of(node: Node) -> NodeCondition | None:
    conditions = (node.status and node.status.conditions) or []
    return next((one for one in conditions if one.type == CONDITION), None)


def taints_of(node: Node) -> list[Taint]:
    return (node.spec and node.spec.taints) or []


def taint_of(node: Node) -> Taint | None:
    ours = (one for one in taints_of(node) if (one.key, one.effect) == (TAINT, "NoSchedule"))
    return next(ours, None)


def labels_of(node: Node) -> dict[str, str]:
    return (node.metadata and node.metadata.labels) or {}


def is_said_to_have_gpus(node: Node) -> bool:
    capacity = (node.status and node.status.capacity) or {}
    offered = (name for name, count in capacity.items() if count != "0")
    is_labelled = labels_of(node).get("nvidia.com/gpu.present") == "true"
    return is_labelled or any(re.match(r"nvidia\.com/(gpu|mig)", name) for name in offered)


class OwnNode:
    def __init__(self, client: Client, name: str) -> None:
        self.client, self.name = client, name
        self.read()

    def read(self) -> None:
        self.node: Node = self.client.get(Node, self.name)

    @property
    def uid(self) -> str:
        return (self.node.metadata and self.node.metadata.uid) or ""

    @property
    def work_on_the_driver(self) -> str:
        labels = labels_of(self.node)
        marks = (
            key for key, values in _AT_WORK.items() if re.fullmatch(values, labels.get(key, ""))
        )
        return next((f"The GPU Operator is at work: {key} is {labels[key]}." for key in marks), "")

    def set_taint(self, value: str) -> None:
        self._replace_ours([Taint(key=TAINT, value=value, effect="NoSchedule")])

    def lift_taint(self) -> None:
        self._replace_ours([])

    def _replace_ours(self, wanted: list[Taint]) -> None:
        """A patch replaces the whole list, so it counts only for the version that was read."""
        for tries_left in reversed(range(_MOST_TRIES)):
            ours, metadata = taint_of(self.node), self.node.metadata
            taints = [one for one in taints_of(self.node) if one is not ours] + wanted
            patch = {
                "metadata": {"resourceVersion": metadata and metadata.resourceVersion},
                "spec": {"taints": [one.to_dict() for one in taints]},
            }
            try:
                self.node = self.client.patch(Node, self.name, patch, patch_type=PatchType.MERGE)
                return
            except ApiError as error:
                if not (tries_left and is_a(error, HTTPStatus.CONFLICT)):
                    raise
            self.read()

    def set_condition(self, wanted: Condition) -> None:
        old, moment = condition_of(self.node), now().replace(microsecond=0)
        since = old.lastTransitionTime if old and old.status == wanted.status else moment
        times: dict[str, Any] = {"lastHeartbeatTime": moment, "lastTransitionTime": since}
        entry = {"type": CONDITION, **wanted._asdict(), **times}
        # A strategic merge goes by the type, and so leaves the other conditions alone.
        self.client.patch(Node.Status, self.name, {"status": {"conditions": [entry]}})

    def add_event(self, reason: str, message: str, is_bad: bool) -> None:
        moment = now().replace(microsecond=0)
        event = Event(
            # The API server takes a node's events only in this namespace.
            metadata=ObjectMeta(generateName="gpudoctor.", namespace="default"),
            involvedObject=ObjectReference(
                apiVersion="v1", kind="Node", name=self.name, uid=self.uid
            ),
            source=EventSource(component="gpudoctor", host=self.name),
            type="Warning" if is_bad else "Normal",
            reason=reason,
            message=message,
            firstTimestamp=moment,
            lastTimestamp=moment,
            count=1,
        )
        self.client.create(event)
