"""When to take a census of torch's memory, and when to have torch record who allocates it."""

from __future__ import annotations

import _thread
import atexit
import ctypes
import os
import sys
import threading
import time
import traceback
from collections import Counter, deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .activations import failure_in, graphs, lines_of, stack_of
from .census import Census, find_owners
from .history import SWITCHES, History

if TYPE_CHECKING:
    from collections.abc import Callable

    Hook = Callable[[], None]

_TICK, _BETWEEN_HOOKS = 0.1, 0.02
_GROWTH, _SLIGHT_GROWTH = 64 << 20, 1 << 20
_FREE_CENSUSES, _REST = 4, 50  # of each moment; after those, it rests this many times as long
_CHEAP = 3000  # allocations a second, below which recording never pauses
_A_SAMPLE = 0.6  # seconds in which `watch` reads the driver's figure, even with eight GPUs
_FIXED = ("weights", "gradients", "optimizer", "buckets")


def uuid_of(device: int) -> str:
    cuda, uuid = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(16)
    (getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid)(uuid, device)
    return uuid.raw.hex()


class Observer:
    """It waits until the job starts CUDA."""

    def __init__(self, torch: Any, on_news: Hook = lambda: None, on_tick: Hook = lambda: None):
        self._torch, self._on_news, self._on_tick = torch, on_news, on_tick
        self._lock, self._pid, self._has_stopped, self.problem = threading.RLock(), 0, False, ""
        self._censuses: dict[str, list[list[dict[str, Any]]]] = {}  # by moment, time and device
        self._levels: dict[str, int] = {}  # the bytes at each moment's last census
        self._taken: Counter[str] = Counter()
        self._rests: dict[object, float] = {}  # until when
        self._highs: Counter[object] = Counter()
        self._trainers: set[int] = set()  # the threads that step an optimizer
        self._owners: list[Any] = []
        self._after_step: dict[int, int] = {}
        self._counts: deque[int] = deque(maxlen=round(1 / _TICK))
        self._history, self._grew = History(torch), time.monotonic()
        self._undo: list[Hook] = [self._history.give_up]
        for name in SWITCHES:
            self._precede(torch.cuda.memory, name, self._history.give_up)
        torch.cuda._lazy_call(self._start)

    @property
    def censuses(self) -> list[dict[str, Any]]:
        with self._lock:
            return [one for kept in self._censuses.values() for devices in kept for one in devices]

    def stop(self) -> None:
        self._safely(self._take, "end")
        if self._pid in (0, os.getpid()):
            with self._lock:
                self._has_stopped = True
                while self._undo:
                    self._undo.pop()()

    def _safely(self, step: Callable[..., object], *arguments: object) -> None:
        if self._pid != os.getpid():  # a fork cannot use CUDA, and may have copied a held lock
            return
        with self._lock:
            try:
                if not self._has_stopped:
                    step(*arguments)
            except Exception as error:  # the job goes on, whatever happens here
                self._has_stopped, self.problem = True, f"{type(error).__name__}: {error}"
                with suppress(Exception):
                    self._on_news()
                    self._history.give_up()

    def _precede(self, module: Any, name: str, hook: Hook, wrap: Any = lambda f: f) -> None:
        def both(*arguments: object, **keywords: object) -> object:
            hook()
            return original(*arguments, **keywords)

        original: Any = getattr(module, name, None)
        if original:
            setattr(module, name, wrap(both))
            self._undo.append(lambda: setattr(module, name, original))

    def _start(self) -> None:
        self._pid = os.getpid()
        self._safely(self._attach)

    def _attach(self) -> None:
        torch, untraced = self._torch, self._torch._disable_dynamo  # by torch.compile
        stats = map(torch._C._cuda_memoryStats, range(torch._C._cuda_getDeviceCount()))
        self._old_peaks = [_bytes(one, "allocated", "peak") for one in stats]
        # Before 2.4, an observer turns the error on any GPU but the first into a bad_function_call.
        is_old = tuple(map(int, torch.__version__.split(".")[:2])) < (2, 4)
        self._observes = not is_old or len(self._old_peaks) == 1
        if self._observes:
            torch._C._cuda_attach_out_of_memory_observer(self._on_shortage)
        if torch._C._cuda_isHistoryEnabled():
            self._history.give_up()
        self._history.switch(True)
        # backward() calls this as it begins, when the activations are at their largest.
        self._precede(torch.autograd, "_make_grads", lambda: self._on_hook("backward"), untraced)
        register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
        self._undo.append(register(untraced(lambda *_: self._on_hook("step"))).remove)
        atexit.register(self._at_exit)  # a thread that is in torch as Python ends aborts the job
        _thread.start_new_thread(self._run, ())  # a job that joins all threads cannot see this one

    def _run(self) -> None:
        while not self._has_stopped:
            time.sleep(_TICK)
            self._safely(self._tick)
            with suppress(OSError):
                self._on_tick()

    def _tick(self) -> None:
        """Recording slows a step that is bound by launches, so it pauses while nothing grows."""
        stats = self._look("tick")
        self._counts.append(sum(one["allocation"]["all"]["allocated"] for one in stats.values()))
        is_cheap = self._counts[-1] - self._counts[0] < _CHEAP
        self._history.switch(is_cheap or time.monotonic() < self._grew + 1)

    def _on_hook(self, moment: str) -> None:
        if moment == "step" and len(self._trainers) < 2:
            self._trainers.add(threading.get_ident())
        if time.monotonic() > self._rests.get(("hook", moment), 0):
            self._safely(self._look, moment)
            self._rests["hook", moment] = time.monotonic() + _BETWEEN_HOOKS

    def _on_shortage(self, device: int, request: int, total: int, free: int) -> None:
        def take() -> None:
            stack = stack_of(traceback.walk_stack(sys._getframe()))
            if threading.get_ident() != (main := threading.main_thread().ident or 0):
                stack += stack_of(traceback.walk_stack(sys._current_frames()[main]))  # backward()
            self._take("failure", (device, request, total, free, stack))

        self._safely(self._torch._disable_dynamo(take) if "torch._dynamo" in sys.modules else take)

    def _at_exit(self) -> None:
        """Without an observer, the traceback still holds what the job had at its error."""
        error = getattr(sys, "last_value", None)
        if isinstance(error, self._torch.cuda.OutOfMemoryError) and not self._observes:
            stack = stack_of(traceback.walk_tb(error.__traceback__))
            device = self._torch.cuda.current_device()
            self._safely(self._take, "failure", (device, 0, sys.maxsize, 0, stack[::-1]))
        until, was_running = time.monotonic() + _A_SAMPLE, not self._has_stopped
        self.stop()
        if was_running and self._pid == os.getpid():
            time.sleep(max(0, until - time.monotonic()))

    def _read(self) -> dict[int, Any]:
        """The allocator's figures for each GPU that it has used."""
        found = {}
        for device, old_peak in enumerate(self._old_peaks):
            stats = self._torch._C._cuda_memoryStats(device)
            which = "current" if _bytes(stats, "allocated", "peak") == old_peak else "peak"
            for kind in ("allocated", "reserved"):
                self._raise((device, kind), _bytes(stats, kind, which))
            if self._highs[device, "reserved"]:
                found[device] = stats
        return found

    def _raise(self, mark: object, level: int) -> None:
        if level > self._highs[mark] + _SLIGHT_GROWTH:
            self._highs[mark], self._grew = level, time.monotonic()

    def _look(self, moment: str) -> dict[int, Any]:
        stats = self._read()
        levels = {device: _bytes(one, "allocated") for device, one in stats.items()}
        level = sum(levels.values())
        if moment == "step":
            self._after_step = levels
            self._raise(moment, level)
            if self._censuses.pop("failure", None):  # the job has got over it
                self._on_news()
        is_left_to_the_hooks = moment == "tick" and "backward" in self._levels
        has_grown = level > self._levels.get(moment, -_GROWTH) + _GROWTH
        if has_grown and not is_left_to_the_hooks and self._take(moment):
            self._levels[moment] = level
        return stats

    def _known_owners(self, moment: str) -> list[Any]:
        """Finding them is most of a census's cost, so a list is used again for a while."""
        began = time.monotonic()
        is_due = self._taken[moment] < (2 if moment == "tick" else 1) or began > self._rests["walk"]
        if is_due or moment == "failure":
            self._owners = find_owners(self._torch)
            self._rests["walk"] = began + _REST * (time.monotonic() - began)
        return self._owners

    def _take(self, moment: str, shortage: tuple[int, int, int, int, Any] | None = None) -> bool:
        began = time.monotonic()
        if began < self._rests.get(moment, 0):
            return False
        is_alone = moment != "tick" and len(self._trainers) < 2
        census = Census(self._torch, self._known_owners(moment), with_gradients=is_alone)
        segments, found = self._history.segments(), []
        for device, stats in self._read().items():
            allocated, reserved = _bytes(stats, "allocated"), _bytes(stats, "reserved")
            memory = {kind: census.held[f"cuda:{device}"][kind] for kind in _FIXED}
            memory["activations"] = max(0, allocated - sum(memory.values()))
            entry = {
                "moment": moment,
                "time": began,
                "uuid": uuid_of(device),
                "memory": {**memory, "cached": reserved - allocated},
                "peak": self._highs[device, "allocated"],
                "peak_reserved": self._highs[device, "reserved"],
                "after_step": self._after_step.get(device),
                "needs": dict(census.needs[f"cuda:{device}"]),
                "lines": None if segments is None else lines_of(segments, device, census),
            }
            if shortage and shortage[0] == device:
                _, request, total, free, stack = shortage
                sizes = {"request": request, "free": free, "room": min(total, reserved + free)}
                sizes.update(failure_in(self._torch, stack), **graphs(self._torch, census))
                entry["shortage"] = sizes
            found.append(entry)
        # The first and the last two show whether something keeps growing.
        kept = self._censuses.get(moment, []) if moment in ("step", "tick") else []
        self._censuses[moment] = [*kept[:1], *kept[1:][-1:], found]
        self._taken[moment] += 1
        if self._taken[moment] >= _FREE_CENSUSES:
            self._rests[moment] = began + _REST * (time.monotonic() - began)
        self._on_news()
        return True


def _bytes(stats: Any, kind: str, which: str = "current") -> int:
    return int(stats[f"{kind}_bytes"]["all"][which])
