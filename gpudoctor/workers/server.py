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


class _Readings:
    """A probe's first argument. It sends each field that is set."""

    def __setattr__(self, name: str, value: object) -> None:
        _send("readings", {name: value})


def calling(name: str) -> None:
    """Name a step before taking it, so that the parent knows where a hang or a crash happened."""
    _send("calling", name)


def calling_driver(name: str) -> None:
    """As `calling`, where a hang or a crash is the driver's fault."""
    _send("calling-driver", name)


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


def _answer(
    replies: int,
    request: int,
    module: str,
    function: str,
    arguments: list[object],
    keywords: dict[str, object],
) -> None:
    _current.replies, _current.request = replies, request
    try:
        __import__(module)
        getattr(sys.modules[module], function)(_Readings(), *arguments, **keywords)
    except BaseException as error:
        _send("failed", f"{type(error).__name__}: {error}")
    else:
        _send("done", None)


def _send(kind: str, payload: object) -> None:
    if not hasattr(_current, "request"):  # a thread that a probe started for itself
        return
    data = json.dumps([_current.request, kind, payload], default=vars).encode() + b"\n"
    with _write_lock:
        while data:
            data = data[os.write(_current.replies, data) :]
