"""The loop: look, decide, publish, and sleep. No failure in one round ends it."""

import ctypes
import gc
import os
import signal
import time
from dataclasses import replace

from httpx2 import HTTPError

from gpudoctor.checker import run_check
from gpudoctor.hooks.kubernetes.cap import take_a_slot
from gpudoctor.hooks.kubernetes.cluster import OwnNode, connect, taint_of
from gpudoctor.hooks.kubernetes.condition import publish
from gpudoctor.hooks.kubernetes.driver_root import link_libraries
from gpudoctor.hooks.kubernetes.scheduler import LONGEST_LOAD, Kubernetes, Settings
from gpudoctor.hooks.kubernetes.server import Page
from gpudoctor.hooks.service.decision import Decision, Step
from gpudoctor.hooks.service.keeper import Keeper, look_request
from gpudoctor.hooks.service.notebook import Notebook, make_state_folder, say
from gpudoctor.model.errors import UsageError
from gpudoctor.model.report import Report
from gpudoctor.report.formats.prometheus import metrics_of
from gpudoctor.system.state import STATE_FOLDER

_TO_TEST = LONGEST_LOAD + 120  # seconds
_TO_CONFIRM_A_HANG = 120.0  # GPUs that have to wake can take longer than a usual look
_FAILED = 3
_M_ARENA_MAX = -8  # as in malloc.h


def run_agent(settings: Settings) -> int:
    connect().close()  # with no cluster to find, it should fail at once
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # it judges the whole node
    make_state_folder()
    agent = Agent(settings)
    if settings.once:
        return 0 if agent.round() else _FAILED
    signal.signal(signal.SIGTERM, agent.stop)
    try:
        agent.loop()
    except KeyboardInterrupt:
        if not agent.is_stopped:
            raise
    return 0


class Agent:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._page = settings, Page()
        self._notebook = Notebook(f"{STATE_FOLDER}/agent.{settings.node}.json")
        self._look: Report | None = None
        self._step: Step = "leave"
        self._is_tainted = self._has_published = self.is_stopped = False
        self._trouble = ""

    def stop(self, *_: object) -> None:
        self.is_stopped = True
        raise KeyboardInterrupt  # on which a check ends its workers

    def loop(self) -> None:
        settings = self._settings
        try:
            if settings.metrics:
                self._page.serve(*settings.metrics)
        except OSError as error:
            say(f"the metrics are not being served: {error.strerror}")
        # Each round has new threads, and glibc would keep the free memory of a heap for each.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
        gc.freeze()  # so that each round's collection passes over what has been imported
        while not self.is_stopped:
            self._page.next_round_by = time.monotonic() + settings.interval + 2 * _TO_TEST
            self.round()
            gc.collect()
            time.sleep(0 if self.is_stopped else settings.interval)

    def round(self) -> bool:
        """False if it failed, which it has then said."""
        before, trouble = self._look, ""
        try:
            with connect() as client:
                self._attend(OwnNode(client, self._settings.node))
        except (HTTPError, UsageError) as error:
            trouble = f"THIS NODE'S CONDITION IS NOT BEING KEPT: the API server: {error}"
            if self._look is before and not self._settings.once:
                self._try_to_look()  # for the metrics
        except Exception as error:
            trouble = f"THIS NODE IS NOT BEING CHECKED: {error!r}"
        if trouble != self._trouble:
            say(trouble or "it works again")
        self._trouble = trouble
        self._show()
        return not trouble

    def _attend(self, own: OwnNode) -> None:
        settings, kubernetes = self._settings, Kubernetes(self._settings, own)
        keeper = Keeper(kubernetes, self._notebook, settings.dry_run)
        # A look opens the driver, which would keep the operator from unloading it.
        why_not = own.work_on_the_driver or self._try_to_look()
        if why_not or self._look is None:
            held = kubernetes.held if taint_of(own.node) else None
            decision = Decision("hold" if held else "unsure", held, why_not)
            keeper.tell(decision)
        else:
            decision = keeper.round(self._look, time.monotonic() + _TO_TEST)
            self._look = keeper.last_test or self._look
        self._is_tainted = taint_of(own.node) is not None
        self._step = decision.step
        if settings.dry_run or decision.step == "pass-over":
            return
        publish(own, decision, keeper.line(decision))
        if self._is_tainted and settings.taint and not self._has_published:
            take_a_slot(own, settings.max_nodes, dry_run=False)  # its lease may have been deleted
        self._has_published = True

    def _try_to_look(self) -> str:
        """Returns why it could not. The policy is read each time, as a ConfigMap may change."""
        settings = self._settings
        try:
            if settings.driver_root:
                link_libraries(settings.driver_root)
            request = look_request(settings.policy, settings.history)
            if self._look and self._look.evidence.stalls:
                request.timeout = _TO_CONFIRM_A_HANG
            self._look = run_check(replace(request, node_agent=True))
        except Exception as error:  # a broken policy, or a fault of ours, must not taint the node
            return f"This node is not being checked: {error}"
        return ""

    def _show(self) -> None:
        look, node = self._look, self._settings.node
        if look is None or self._step == "pass-over":
            self._page.metrics = ""
            return
        # A driver that is still being installed must wake nobody.
        metrics = metrics_of(replace(look, verdict="unknown") if self._step == "unsure" else look)
        metrics.add("node_taken_out", self._is_tainted, node=node)
        metrics.add("node_over_cap", self._step == "over-cap", node=node)
        self._page.metrics = metrics.text()
