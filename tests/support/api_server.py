"""A stand-in for the API server, with one node. tests/system/kubernetes has the real one."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def make_certificate(folder):
    """For 127.0.0.1. Returns the certificate and its key."""
    certificate, key = folder / "server.crt", folder / "server.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    return certificate, key


def write_kubeconfig(file, port, certificate, token, namespace="gpudoctor"):
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(certificate)}
    context = {"cluster": "test", "user": "test", "namespace": namespace}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    }
    (draft := file.with_suffix(".draft")).write_text(json.dumps(config))
    return draft.replace(file)


class ApiServer:
    def __init__(self, folder):
        self.node = {
            "metadata": {"name": "n1", "uid": "u1", "labels": {}},
            "spec": {},
            "status": {},
        }
        self.leases, self.events, self.requests = [], [], []
        self._folder, server = folder, self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "0")
                is_known = self.headers["Authorization"] == f"Bearer {server.token}"
                path = urlsplit(self.path).path
                reply = server.reply(self.command, path, body) if is_known else {"code": 401}
                self.send_response(reply.get("code", 200))
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            do_GET = do_PATCH = do_POST = do_DELETE = answer

            def log_message(self, *_):
                pass

        self._certificate, key = make_certificate(folder)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._certificate, key)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.rotate("first")
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def rotate(self, token):
        self.token, port = token, self._server.server_port
        self.kubeconfig = write_kubeconfig(self._folder / "config", port, self._certificate, token)

    def reply(self, method, path, body):
        self.requests.append(method)
        if path.endswith("/events"):
            self.events.append(body)
            return body
        if "/leases" in path:
            self.leases = {"POST": [*self.leases, body], "DELETE": []}.get(method, self.leases)
            return body or {"metadata": {}, "items": self.leases}
        if "/nodes/n1" not in path:
            return {"code": 404, "message": f"{path} was not found"}
        for part in ("spec", "status"):
            self.node[part] |= (body or {}).get(part, {})
        return self.node

    @property
    def writes(self):
        return sum(method != "GET" for method in self.requests)

    @property
    def condition(self):
        return self.node["status"]["conditions"][0]

    @property
    def taints(self):
        return [taint.get("value") for taint in self.node["spec"].get("taints", [])]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
