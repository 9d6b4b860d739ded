"""Episodes over long times, on evidence and a real file."""

from copy import deepcopy
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.checker import add_history
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.system.clock import time_text
from gpudoctor.text.units import DAY, HOUR
from tests.support.evidence import healthy, log

HEALTHY = healthy(2)


class Life:
    def __init__(self, file):
        self.file, self.boot, self.booted, self.lines = str(file), 0, 0, []

    def reboot(self, at):
        self.boot, self.booted, self.lines = self.boot + 1, at, []

    def xid(self, at, code, bus="1a", detail="pid=1"):
        self.lines.append((at, f"NVRM: Xid (PCI:0000:{bus}:00): {code}, {detail}"))

    def check(self, at, change=lambda evidence, gpu: None, asleep=0):
        evidence = deepcopy(HEALTHY)
        evidence.time, evidence.began = time_text(1.8e9 + at + asleep), at - self.booted
        evidence.host.boot = str(self.boot)
        for moment, text in self.lines:
            if moment <= at:
                log(evidence, text, at - moment)
        change(evidence, evidence.gpus[0])
        add_history(evidence, self.file)
        report = diagnose(evidence)
        self.episodes = [one for one in evidence.history.episodes if one.is_error]
        return "repeat-offender" in [found.id for found in report.findings]


@pytest.fixture
def life(tmp_path):
    return Life(tmp_path / "history.db")


def latch(evidence, gpu):
    gpu.ecc.uncorrected = 1


@pytest.mark.parametrize(("days", "repeats"), [(3, True), (15, True), (16, False)])
def test_three_within_thirty_days(life, days, repeats):
    for at in (0, days * DAY, 2 * days * DAY):
        life.reboot(at - 100)
        life.xid(at, 79)
        life.check(at + 60)
    life.reboot(200 * DAY)
    assert life.check(201 * DAY) == repeats


@pytest.mark.parametrize(
    ("code", "detail"),
    [*((code, "pid=1") for code in (13, 31, 43, 45, 63, 94, 109)), (145, "Nonfatal")],
)
def test_xids_that_are_no_hardware_error(life, code, detail):
    for day in range(4):
        life.xid(day * DAY, code, detail=detail)
    life.check(4 * DAY)
    assert life.episodes == []


def test_the_peers_of_a_lost_gpu_are_not_blamed(life):
    life.xid(90, 74)
    life.xid(100, 79, bus="1b")
    life.xid(160, 119)
    life.check(200)
    assert [one.part for one in life.episodes] == [HEALTHY.gpus[1].uuid]


def test_an_error_that_is_never_reset_is_one_episode_however_seldom_it_is_seen(life):
    life.xid(HOUR, 48)
    assert not any(life.check(day * DAY, latch) for day in range(1, 6))
    assert len(life.episodes) == 1


def test_an_error_that_is_first_seen_late_belongs_to_its_line(life):
    life.xid(HOUR, 119)
    life.check(HOUR + 60)
    life.xid(3 * HOUR, 48)
    life.check(9 * HOUR, latch)
    assert len(life.episodes) == 1


def test_a_failed_remap_is_one_episode_for_life(life):
    def flag(evidence, gpu):
        gpu.row_remaps.failed = True

    for day in range(4):
        life.reboot(day * DAY)
        life.check(day * DAY + 60, flag)
    assert len(life.episodes) == 1


def test_a_sleep_or_a_change_of_date_makes_no_line_new(life):
    life.xid(100, 119)
    assert not any(life.check(200 + night, asleep=night * DAY) for night in range(4))


def test_loading_the_driver_parts_episodes(life):
    for at in (100, 200, 300):
        life.xid(at, 119)
        life.lines.append((at + 50, "NVRM: loading NVIDIA UNIX Open Kernel Module"))
    assert life.check(400)


def test_a_lost_gpu_is_known_to_a_container_of_another_name(life):
    def in_a_new_pod(evidence, gpu):
        evidence.hostname, evidence.gpus = "gate-x7k2", evidence.gpus[1:]

    life.check(100)
    life.xid(150, 79)
    life.check(200, in_a_new_pod)
    assert [one.part for one in life.episodes] == [HEALTHY.gpus[0].uuid]


def test_only_the_last_hundred_errors_are_kept(life):
    for day in range(105):
        life.xid(day * DAY, 119)
    assert life.check(105 * DAY) and life.check(106 * DAY)
    assert [one.first for one in life.episodes] == [day * DAY for day in range(5, 105)]


def test_a_fault_that_is_ignored_is_not_kept(life):
    life.xid(100, 119)
    life.check(200, lambda evidence, _: evidence.request.ignore.append("gsp-timeout"))
    assert life.episodes == []


@settings(max_examples=15, deadline=None)
@given(st.sets(st.integers(1, 40), min_size=1, max_size=6), st.sets(st.integers(1, 40), max_size=4))
def test_when_the_checks_are_made_changes_no_count(tmp_path_factory, errors, checks):
    life, hours = Life(tmp_path_factory.mktemp("life") / "history.db"), sorted(errors)
    for hour in hours:
        life.xid(hour * HOUR, 119)
    for hour in [*sorted(checks), 41]:
        life.check(hour * HOUR + 60)
    gaps = [later - earlier for earlier, later in pairwise(hours)]
    assert len(life.episodes) == 1 + sum(gap >= 3 for gap in gaps)
