"""A real etcd, API server and scheduler on loopback, with RBAC. There is no kubelet."""

import secrets
import socket
import subprocess
from contextlib import ExitStack, suppress

import httpx2
from lightkube import Client, KubeConfig, codecs
from lightkube.resources.coordination_v1 import Lease
from lightkube.resources.core_v1 import Node, Pod

from tests.support.api_server import make_certificate, write_kubeconfig
from tests.support.driving import ROOT, wait_until

PROGRAMS = ROOT / "build/kubernetes/bin"
CHART = ROOT / "docs/chart"


class ControlPlane:
    def __init__(self, folder):
        self.folder, self._running, self._commands = folder, {}, {}
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            etcd, peer, self.port = (one.getsockname()[1] for one in sockets)
        self.certificate, key = make_certificate(folder)
        (folder / "tokens").write_text(f"{(token := secrets.token_hex())},admin,1,system:masters\n")
        self.kubeconfig = write_kubeconfig(folder / "admin", self.port, self.certificate, token)
        self.client = Client(KubeConfig.from_file(self.kubeconfig))
        etcd, peer = (f"http://127.0.0.1:{port}" for port in (etcd, peer))
        self._commands["etcd"] = {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
        }
        self._commands["kube-apiserver"] = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "tls-cert-file": self.certificate,
            "tls-private-key-file": key,
            "token-auth-file": folder / "tokens",
            "authorization-mode": "RBAC",
            "allow-privileged": "true",
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "127.77.0.0/24",
            "service-account-issuer": "test",
            "service-account-key-file": self.certificate,
            "service-account-signing-key-file": key,
            # No controller runs, to make default accounts or to lift a new node's taint.
            "disable-admission-plugins": "TaintNodesByCondition,ServiceAccount",
        }
        self._commands["kube-scheduler"] = {
            "kubeconfig": self.kubeconfig,
            "leader-elect": "false",
            "secure-port": 0,
        }

    def start(self, *names):
        for name in names or self._commands:
            flags = [f"--{flag}={value}" for flag, value in self._commands[name].items()]
            with open(self.folder / f"{name}.log", "a") as log:
                self._running[name] = subprocess.Popen(
                    [PROGRAMS / name, *flags], stdout=log, stderr=log
                )
            if name == "kube-apiserver":
                wait_until(self._is_ready, 120)

    def stop(self, *names):
        for name in names or list(self._running):
            process = self._running.pop(name)
            process.kill()
            process.wait()

    def _is_ready(self):
        with suppress(httpx2.HTTPError):
            return self.request("GET", "/readyz").is_success

    def request(self, method, path, **options):
        return self.client._client._client.request(method, path, **options)

    def helm(self, *arguments):
        command = [PROGRAMS / "helm", "--kubeconfig", self.kubeconfig, *map(str, arguments)]
        return subprocess.run(command, env={"HOME": self.folder}, capture_output=True, text=True)

    def install(self, *settings):
        options = [f"--set={one}" for one in ("image=gpudoctor", *settings)]
        done = self.helm("upgrade", "--install", "--create-namespace", "gpudoctor", CHART, *options)
        assert done.returncode == 0, done.stderr

    def create(self, kind, name, **parts):
        document = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **parts}
        return self.client.create(codecs.from_dict(document))

    def add_node(self, name, **spec):
        """Returns a kubeconfig with the token that the kubelet would give the agent's pod there."""
        room = {"cpu": "8", "memory": "8Gi", "pods": "99", "nvidia.com/gpu": "2"}
        ready = [{"type": "Ready", "status": "True"}]
        status = {"capacity": room, "allocatable": room, "conditions": ready}
        self.create("Node", name, spec=spec, status=status)
        self.add_pod(f"agent-{name}", nodeName=name, serviceAccountName="gpudoctor")
        pod = {"apiVersion": "v1", "kind": "Pod", "name": f"agent-{name}"}
        path = "/api/v1/namespaces/gpudoctor/serviceaccounts/gpudoctor/token"
        reply = self.request("POST", path, json={"spec": {"boundObjectRef": pod}})
        token = reply.raise_for_status().json()["status"]["token"]
        return write_kubeconfig(self.folder / name, self.port, self.certificate, token)

    def add_pod(self, name, gpus=0, **spec):
        resources = {"limits": {"nvidia.com/gpu": str(gpus)}}
        container = {"name": "main", "image": "none", "resources": resources}
        self.create("Pod", name, spec={"containers": [container], **spec})

    def taints(self, name):
        return [taint.key for taint in self.client.get(Node, name).spec.taints or []]

    def condition(self, name):
        conditions = self.client.get(Node, name).status.conditions
        return next((one for one in conditions if one.type == "GpuUnhealthy"), None)

    def clear(self):
        self.client.deletecollection(Pod, grace_period=0)
        self.client.deletecollection(Lease)
        self.client.deletecollection(Node)
