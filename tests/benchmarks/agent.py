"""What the Kubernetes agent costs a node. The API server is a stand-in, behind TLS."""

import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.benchmarks.measure import Figure
from tests.support.api_server import ApiServer
from tests.support.driving import Driver, clean_environment, wait_until
from tests.support.machine import Machine

_INTERVAL = 60  # the default, in seconds


class Agent:
    def __init__(self, process, api):
        self.process, self.api = psutil.Process(process.pid), api

    @property
    def rounds(self):
        """Each begins with one request."""
        return self.api.requests.count("GET")

    def after(self, rounds):
        """Processor time, with its workers'; and the least memory and files in ten rounds."""
        samples = []
        for number in range(rounds - 9, rounds + 1):
            wait_until(lambda number=number: self.rounds > number, 3600)
            samples.append((self.process.memory_info().rss, self.process.num_fds()))
        return sum(self.process.cpu_times()[:4]), *map(min, zip(*samples, strict=True))

    def peak_until(self, rounds):
        """Of it and its workers together, with shared pages counted once."""
        peak = 0
        while self.rounds <= rounds:
            with suppress(psutil.Error):
                family = [self.process, *self.process.children(recursive=True)]
                peak = max(peak, sum(one.memory_full_info().pss for one in family))
            time.sleep(0.005)
        return peak


@contextmanager
def running(make_driver):
    with tempfile.TemporaryDirectory() as name:
        api, driver = ApiServer(Path(name)), make_driver(Path(name, "machine"))
        driver.env |= {"KUBECONFIG": str(api.kubeconfig), "GPUDOCTOR_STATE": f"{name}/state"}
        options = ("--node", "n1", "--taint", "--interval", "1ms", "--metrics", "127.0.0.1:19431")
        process = driver.start("hook", "kubernetes", *options)
        try:
            yield Agent(process, api)
            assert api.condition["status"] == "False", api.condition
        finally:
            process.terminate()
            process.communicate()
            api.close()


def agent(options):
    with running(lambda _: Driver(clean_environment())) as it:
        (before, _, _), (after, resident, _) = it.after(10), it.after(30)
        share = 100 * (after - before) / 20 / _INTERVAL
        yield Figure("the agent's share of a core", share, "%", at_most=1)
        yield Figure("... memory between looks", resident / 1e6, "MB", at_most=100)
        yield Figure("... peak, with its workers", it.peak_until(40) / 1e6, "MB", at_most=100)


def rounds(options):
    def server(folder):
        machine = Machine(folder)
        machine.gpus(8)
        return machine

    with running(server) as it:
        began, (seconds, resident, files) = time.monotonic(), it.after(50)
        later_seconds, later_resident, later_files = it.after(1050)
        minutes = (time.monotonic() - began) / 60
        share = 100 * (later_seconds - seconds) / 1000 / _INTERVAL
        yield Figure("the agent on 8 fake GPUs: share of a core", share, "%", at_most=1)
        growth = (later_resident - resident) / 1e6
        yield Figure("... growth over 1,000 rounds", growth, "MB", at_most=2)
        yield Figure("... more open files", later_files - files, "", at_most=1)
        yield Figure("... writes in five minutes", 5 * (it.api.writes - 1) / minutes, "", at_most=1)
