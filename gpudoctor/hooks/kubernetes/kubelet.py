"""Which pods the kubelet has given GPUs to. It takes no right in the API server."""

import json
import os
import re
import socket
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from h2.connection import H2Connection
from h2.events import DataReceived, ResponseReceived, StreamEnded, StreamReset, TrailersReceived
from h2.exceptions import H2Error

from gpudoctor.model.gpu import Gpu
from gpudoctor.system.procfs import read_text

_LOGS = "/var/log/pods"
_PATIENCE = 5.0
_REQUEST = {
    ":method": "POST",
    ":scheme": "http",
    ":authority": "localhost",
    ":path": "/v1.PodResourcesLister/List",
    "content-type": "application/grpc",
    "te": "trailers",
}
_GRPC_HEADER = 5  # bytes
# The numbers of the fields in the kubelet's podresources/v1/api.proto.
_PODS, _POD_NAME, _NAMESPACE, _CONTAINERS = 1, 1, 2, 3
_DEVICES, _RESOURCE, _IDS = 2, 1, 2
_CLAIMS, _CLAIMED, _DRIVER, _DEVICE_NAME = 5, 4, 2, 4


class NoAnswer(Exception):
    """So it is not known which GPUs are free."""


def gpus_of_pods(folder: str) -> dict[str, list[str]]:
    """The devices' ids, by NAMESPACE/NAME. `folder` is the kubelet's."""
    path = f"{folder}/pod-resources/kubelet.sock"
    try:
        pods = dict(map(_pod, _fields(_list(path))[_PODS]))
    except OSError as error:
        raise NoAnswer(f"{path} does not answer: {error.strerror or error}") from None
    except (H2Error, ValueError, IndexError):
        raise NoAnswer(f"the answer from {path} was not understood") from None
    # The list leaves out what only an init container has. The checkpoint has that, but also
    # keeps pods that have ended.
    names = pod_names()
    for uid, ids in _checkpoint(folder):
        if (name := names.get(uid, "")) in pods:
            pods[name] += ids
    return {name: ids for name, ids in pods.items() if ids}


def is_an_id_of(gpu: Gpu, device: str) -> bool:
    """A UUID, with ::N if it is shared; nvidiaN on GKE; and gpu-N under DRA."""
    if numbered := re.match(r"(?:nvidia|gpu-)(\d+)(?:$|[/-])", device):
        return int(numbered[1]) == gpu.minor
    return any(part.uuid and device.startswith(part.uuid) for part in (gpu, *gpu.mig))


def pod_of_process(pid: int) -> str | None:
    """systemd's cgroup driver writes a pod's UID with underscores."""
    found = re.search(r"pod([0-9a-f_-]{32,36})", read_text(f"/proc/{pid}/cgroup") or "")
    uid = found[1].replace("_", "-") if found else None
    return uid and pod_names().get(uid, f"with the UID {uid}")


def pod_names() -> dict[str, str]:
    """By UID."""
    names = {}
    with suppress(OSError):
        for parts in (folder.split("_") for folder in os.listdir(_LOGS)):
            names[parts[-1]] = "/".join(parts[:-1])
    return names


def _is_a_gpu(resource: str, ids: list[str]) -> bool:
    """A site can rename the resource, and NVIDIA's network adapters share its domain."""
    is_named_so = re.search(r"gpu|nvidia\.com/mig", resource, re.I)
    return bool(is_named_so) or any(one.startswith(("GPU-", "MIG-")) for one in ids)


def _checkpoint(folder: str) -> Iterator[tuple[str, list[str]]]:
    text = read_text(f"{folder}/device-plugins/kubelet_internal_checkpoint")
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for entry in json.loads(text or "")["Data"]["PodDeviceEntries"] or []:
            ids = [one for by_numa_node in entry["DeviceIDs"].values() for one in by_numa_node]
            if _is_a_gpu(entry["ResourceName"], ids):
                yield entry["PodUID"], ids


def _pod(message: bytes) -> tuple[str, list[str]]:
    pod, given = _fields(message), []
    for container in map(_fields, pod[_CONTAINERS]):
        claims = (one for claim in map(_fields, container[_CLAIMS]) for one in claim[_CLAIMED])
        kinds = [(one[_RESOURCE], one[_IDS]) for one in map(_fields, container[_DEVICES])]
        kinds += [(one[_DRIVER], one[_DEVICE_NAME]) for one in map(_fields, claims)]
        for resource, devices in kinds:
            ids = [one.decode() for one in devices]
            given += ids if _is_a_gpu(b"".join(resource).decode(), ids) else []
    return b"/".join([*pod[_NAMESPACE], *pod[_POD_NAME]]).decode(), given


def _fields(message: bytes) -> dict[int, list[bytes]]:
    """The strings and inner messages of a protocol buffer. This API's other fields are varints."""
    fields, place = defaultdict(list), 0

    def varint() -> int:
        nonlocal place
        value = shift = 0
        while True:
            byte, place = message[place], place + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while place < len(message):
        (number, kind), value = divmod(varint(), 8), varint()
        if kind == 2 and place + value <= len(message):
            fields[number].append(message[place : place + value])
            place += value
        elif kind != 0:
            raise ValueError("it is cut short, or has a field of another kind")
    return fields


def _list(path: str) -> bytes:
    """One gRPC call with an empty request. lightkube brings h2, and grpcio is far larger."""
    http, body, headers = H2Connection(), b"", dict[bytes, bytes]()
    http.initiate_connection()
    http.send_headers(1, list(_REQUEST.items()))
    http.send_data(1, bytes(_GRPC_HEADER), end_stream=True)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_PATIENCE)
        connection.connect(path)
        connection.sendall(http.data_to_send())
        while data := connection.recv(1 << 16):
            for event in http.receive_data(data):
                if isinstance(event, DataReceived):
                    body += event.data
                    http.acknowledge_received_data(event.flow_controlled_length, 1)
                elif isinstance(event, ResponseReceived | TrailersReceived):
                    headers.update(event.headers)
                elif isinstance(event, StreamEnded) and headers.get(b"grpc-status") == b"0":
                    return body[_GRPC_HEADER:]
                elif isinstance(event, StreamEnded | StreamReset):
                    raise OSError("it refused the call")
            connection.sendall(http.data_to_send())
    raise OSError("it closed the connection")
