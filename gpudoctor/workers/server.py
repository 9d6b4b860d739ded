"""The worker's side of the pipe. It also runs in the job's interpreter, from Python 3.8 on.

Each request runs on a thread of its own, so one stuck GPU does not hold up the others.
"""

from __future__ import annotations

import ctypes
import json
import os
import resource
import sys
import threading

_PR_SET_PDEATHSIG, _PR_SET_NAME, _SIGKILL = 1, 15, 9
_current = threading.local()
_write_lock = threading.Lock()


def calling(name: str) -> None:
    """Name a call before making it, so that the parent knows where a hang or a crash happened."""
    _send("calling", name)


def put(**readings: object) -> None:
    """Hand readings to the parent at once, so that they outlast this process."""
    _send("readings", readings)


def unavailable(reason: str, detail: str = "", code: int | None = None) -> dict[str, object]:
    return {"unavailable": reason, "detail": detail, "code": code}


def serve(role: str) -> None:
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL))
    libc.prctl(_PR_SET_NAME, f"gpudoctor:{role}".encode())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Libraries print. Move the pipes out of their way; the parent reads stderr.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.write(replies, b"\n")  # ends any line that the interpreter's start-up left open
    for line in requests:
        threading.Thread(target=_answer, args=(replies, *json.loads(line)), daemon=True).start()
    os._exit(0)


def _answer(replies: int, request: int, function: str, arguments: dict[str, object]) -> None:
    _current.replies, _current.request = replies, request
    module, _, name = f"gpudoctor.probes.{function}".rpartition(".")
    try:
        __import__(module)
        getattr(sys.modules[module], name)(**arguments)
    except BaseException as error:
        _send("failed", f"{type(error).__name__}: {error}")
    else:
        _send("done", None)


def _send(kind: str, payload: object) -> None:
    data = json.dumps([_current.request, kind, payload]).encode() + b"\n"
    with _write_lock:
        while data:
            data = data[os.write(_current.replies, data) :]
