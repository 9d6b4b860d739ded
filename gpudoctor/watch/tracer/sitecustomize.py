"""Runs in the job's own interpreter, from Python 3.7 on, and notes the line behind each context.

CUPTI calls back while the driver holds its locks. A callback in Python would wait there for the
GIL, and could deadlock. So the callback is libc's raise(), faulthandler answers that signal by
writing the thread's stack without the GIL, and a Python handler later adds which device it was.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # this runs at the start of every Python process of the job
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_HERE, _PACKAGE = os.path.dirname(os.path.abspath(__file__)), "_gpudoctor_tracer"
_FRAMEWORKS = ("torch", "jax", "tensorflow", "cupy")
_PLACES = ("torch/lib", "nvidia/cuda_cupti/lib", "nvidia/cu*/lib")
_RESOURCE_DOMAIN, _CONTEXT_CREATED, _TAKEN = 3, 1, 39


class _Tracer:
    """It sits among the import finders only to learn when a framework arrives."""

    def __init__(self, folder: str) -> None:
        self._folder, self._file = folder, -1
        self._cupti: Any = None
        self._subscriber: Any = None
        self._seen: set[int] = set()
        self._begun = self._yields_to_profiler = self._observes = False

    def find_spec(self, name: str, *_: object) -> None:
        if name in _FRAMEWORKS and not self._begun:
            self._begun = True
            self._safely(self._begin)
        elif self._subscriber and not self._yields_to_profiler:
            self._safely(self._yield_to_profiler)
        # torch goes on importing after torch.cuda, so this comes before the job can use it.
        if not self._observes and "cuda" in getattr(sys.modules.get("torch"), "__dict__", ()):
            self._observes = True
            self._safely(self._observe)

    def _observe(self) -> None:
        import importlib

        # Under a name of its own, since the job may have another gpudoctor or none.
        package = sys.modules[_PACKAGE] = type(sys)(_PACKAGE)
        package.__path__ = [_HERE]
        observer = importlib.import_module(f"{_PACKAGE}.observer").Observer
        self._observer = observer(sys.modules["torch"], self._write_censuses, self._answer)

    def _write_censuses(self) -> None:
        import json

        path, observer = os.path.join(self._folder, str(os.getpid())), self._observer
        with open(f"{path}.new", "w") as file:
            json.dump({"censuses": observer.censuses, "problem": observer.problem}, file)
        os.replace(f"{path}.new", f"{path}.memory")

    def _answer(self) -> None:
        """`watch` asks for our stacks by making a file."""
        import faulthandler
        import time

        path = os.path.join(self._folder, str(os.getpid()))
        if os.path.exists(f"{path}.asked"):
            with open(f"{path}.asked", "w") as file:
                # Just after a system call, the job is always at a line that gives up the GIL.
                time.sleep(os.urandom(1)[0] / 2000)
                faulthandler.dump_traceback(file)
            os.replace(f"{path}.asked", f"{path}.stack")

    def _safely(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self._note(problem=f"{type(error).__name__}: {error}")

    def _begin(self) -> None:
        import ctypes
        import signal

        self._open()
        self._cupti = _load_cupti()
        if self._cupti is None:
            self._note(problem="libcupti was not found")
            return
        # This signal is ignored by default, so it does no harm if the job resets its handlers.
        signal.signal(signal.SIGURG, lambda _, frame: self._safely(lambda: self._on_context(frame)))
        self._dump_stacks()
        subscriber, number = ctypes.c_void_p(), ctypes.c_void_p(int(signal.SIGURG))
        callback = ctypes.CDLL(None)["raise"]
        code = self._cupti.cuptiSubscribe(ctypes.byref(subscriber), callback, number)
        code = code or self._cupti.cuptiEnableCallback(
            1, subscriber, _RESOURCE_DOMAIN, _CONTEXT_CREATED
        )
        if code:
            self._note(
                problem="another tool has CUPTI" if code == _TAKEN else f"CUPTI error {code}"
            )
            return
        self._subscriber = subscriber
        os.register_at_fork(after_in_child=lambda: self._safely(self._after_fork))
        self._note(tracing=True)

    def _open(self) -> None:
        path = os.path.join(self._folder, str(os.getpid()))
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def _dump_stacks(self) -> None:
        import faulthandler
        import signal

        faulthandler.register(signal.SIGURG, self._file, all_threads=False, chain=True)

    def _after_fork(self) -> None:
        if not self._seen:  # otherwise CUDA has started, and the fork cannot use it
            inherited = self._file
            self._open()
            self._dump_stacks()
            os.close(inherited)

    def _on_context(self, frame: FrameType | None) -> None:
        import ctypes
        import traceback

        cuda, count, flags = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_uint()
        cuda.cuDeviceGetCount(ctypes.byref(count))
        for device in sorted(set(range(count.value)) - self._seen):
            active, uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
            cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
            if active.value:
                self._seen.add(device)
                (getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid)(uuid, device)
                main = [(one.f_code.co_filename, line) for one, line in traceback.walk_stack(frame)]
                rank = os.environ.get("RANK", os.environ.get("LOCAL_RANK"))
                self._note(uuid=uuid.raw.hex(), rank=rank, main=main[:100], cwd=os.getcwd())

    def _yield_to_profiler(self) -> None:
        """CUPTI takes only one subscriber, so ours makes way for the job's profiler."""
        profiler: Any = sys.modules.get("torch.autograd.profiler")
        prepare = getattr(profiler, "_prepare_profiler", None)
        if prepare is None:
            return

        def step_aside(*arguments: object, **keywords: object) -> object:
            if self._subscriber:
                self._cupti.cuptiUnsubscribe(self._subscriber)
                self._subscriber = None
                self._note(problem="it stopped when torch.profiler started")
            return prepare(*arguments, **keywords)

        self._yields_to_profiler, profiler._prepare_profiler = True, step_aside

    def _note(self, **facts: object) -> None:
        import contextlib
        import json

        with contextlib.suppress(OSError):
            os.write(self._file, json.dumps(facts).encode() + b"\n")


def _load_cupti() -> object:
    """The copy that the framework will load, if it brings one."""
    import contextlib
    import ctypes
    import glob

    patterns = (
        os.path.join(glob.escape(top), place, "libcupti*.so*")
        for top in sys.path
        for place in _PLACES
    )
    found = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    for name in (*found, "libcupti.so.13", "libcupti.so.12", "libcupti.so"):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    return None


def _run_the_jobs_own() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    if os.environ.get("GPUDOCTOR_TRACE"):
        sys.meta_path.insert(0, _Tracer(os.environ["GPUDOCTOR_TRACE"]))
    _run_the_jobs_own()
