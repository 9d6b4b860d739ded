"""Serving the metrics, and telling the kubelet that the agent is alive."""

import socket
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from gpudoctor.model.errors import UsageError


def parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdecimal() and 0 < int(port[:6]) < 1 << 16):
        raise UsageError(f"--metrics: {text!r} is not an address; write it like :9431")
    return host.strip("[]"), int(port)


class Page:
    def __init__(self) -> None:
        self.metrics = ""
        self.next_round_by = float("inf")

    def serve(self, host: str, port: int) -> None:
        page = self

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                is_alive = time.monotonic() < page.next_round_by
                status, text = {
                    "/metrics": (HTTPStatus.OK, page.metrics),
                    "/healthz": (HTTPStatus.OK if is_alive else HTTPStatus.SERVICE_UNAVAILABLE, ""),
                }.get(self.path.partition("?")[0], (HTTPStatus.NOT_FOUND, ""))
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                self.end_headers()
                self.wfile.write(text.encode())

            def log_message(self, *_: Any) -> None:
                """A line for each scrape would bury what the agent says."""

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

            def handle_error(self, *_: Any) -> None:
                """A client that hangs up is no news."""

        threading.Thread(target=Server((host, port), Handler).serve_forever, daemon=True).start()
