"""A stand-in for the kubelet's pod-resources socket."""

import json
import shutil
import socketserver
import tempfile
import threading
from pathlib import Path

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import StreamEnded


def field(number, *parts):
    value = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    size, length = len(value), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + value


class Kubelet:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp())  # a socket's path must be short
        self.pods = {}
        for name in ("pod-resources", "device-plugins"):
            (self.folder / name).mkdir()
        kubelet = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                http = H2Connection(H2Configuration(client_side=False))
                http.initiate_connection()
                while data := self.request.recv(1 << 16):
                    if any(isinstance(event, StreamEnded) for event in http.receive_data(data)):
                        body = b"".join(kubelet.pods.values())
                        http.send_headers(1, [(":status", "200")])
                        http.send_data(1, b"\0" + len(body).to_bytes(4, "big") + body)
                        http.send_headers(1, [("grpc-status", "0")], end_stream=True)
                    self.request.sendall(http.data_to_send())

        self._server = socketserver.UnixStreamServer(
            str(self.folder / "pod-resources/kubelet.sock"), Handler
        )
        self._server.handle_error = lambda *_: None  # the agent hangs up once it has its answer
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def admit(self, name, *ids, resource="nvidia.com/gpu", claimed=None):
        namespace, pod = name.split("/")
        devices = [field(2, field(1, resource), field(2, one)) for one in ids]
        if claimed:
            devices.append(field(5, field(4, field(2, "gpu.nvidia.com"), field(4, claimed))))
        container = field(3, field(1, "main"), *devices)
        self.pods[name] = field(1, field(1, pod), field(2, namespace), container)

    def checkpoint(self, uid, *ids):
        entry = {"PodUID": uid, "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"-1": ids}}
        file = self.folder / "device-plugins/kubelet_internal_checkpoint"
        file.write_text(json.dumps({"Data": {"PodDeviceEntries": [entry]}}))

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        shutil.rmtree(self.folder, ignore_errors=True)
