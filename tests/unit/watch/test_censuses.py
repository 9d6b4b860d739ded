"""From the notes that a job's processes leave to the figures of the report."""

import json
from dataclasses import replace

import pytest

from gpudoctor.model.codec import encode
from gpudoctor.model.gpu import Client
from gpudoctor.model.trace import Census, HeldLine, MemorySplit, Needs, Shortage
from gpudoctor.model.watch import Watched, WatchEvidence
from gpudoctor.watch.stats import Sample, Stats
from gpudoctor.watch.trace import read_traces
from tests.support.driving import GIB
from tests.unit.watch.simulation import DEVICE


def census(moment, time, activations, tensors=1, peak=9):
    memory = MemorySplit(GIB, GIB * (moment == "step"), 2 * GIB, 0, activations * GIB)
    lines = [HeldLine(__file__, 3, bytes=activations * GIB, tensors=tensors)]
    return Census(moment, time, "0", memory, peak * GIB, 10 * GIB, Needs(), lines=lines)


def failure(after_step):
    shortage = Shortage(GIB, 0, 10 * GIB, HeldLine("gone.py", 1))
    return replace(census("failure", 9, 7), after_step=after_step * GIB, shortage=shortage)


def read(folder, censuses, exit_code=0, samples=((10, 11),)):
    stats = Stats([DEVICE])
    stats.devices[0].meet(Client(7, "compute", None, "live", "python"), True)
    for time, size in samples:
        stats.devices[0].add(Sample(time, None, {7: size * GIB}))
    watch = WatchEvidence(Watched(9, 9, exit_code, processes=stats.devices[0].process_uses()))
    (folder / "7.memory").write_text(json.dumps({"censuses": encode(censuses)}))
    read_traces(str(folder), stats, watch)
    return watch


def test_a_job_that_ends_well_is_split_at_its_peak_whatever_it_caught(tmp_path):
    watch = read(tmp_path, [census("backward", 1, 6), census("step", 2, 0), failure(4)])
    (use,) = watch.figures.processes
    assert use.memory == MemorySplit(GIB, GIB, 2 * GIB, 0, 5 * GIB, GIB, GIB)
    assert (use.lines[0].code, use.ran_out, watch.shortage) == ("import json", False, None)


@pytest.mark.parametrize(
    ("moment", "samples", "outside"),
    [
        ("end", [(1, 7), (6, 6)], 2 * GIB),  # the peak of 12 fell between two samples
        ("end", [(1, 13), (6, 6), (7, 1)], 3 * GIB),  # NCCL's buffers have gone by the end
        ("end", [(1, 11)], None),  # --duration ended the samples early
        ("end", [(6, 3)], None),  # it was sampled only as it was torn down
        ("step", [(1, 11), (6, 30)], None),  # it was killed, and had grown since
    ],
)
def test_what_lies_outside_torch_is_right_or_unknown(tmp_path, moment, samples, outside):
    (use,) = read(tmp_path, [census(moment, 5, 1)], samples=samples).figures.processes
    assert use.memory.outside == outside


@pytest.mark.parametrize(("tensors", "leaked"), [((1, 5, 9), [2 * GIB]), ((1, 1, 1), [])])
def test_tensors_that_pile_up_are_a_leak_and_longer_batches_are_not(tmp_path, tensors, leaked):
    steps = [census("step", n, n, count) for n, count in enumerate(tensors, 1)]
    watch = read(tmp_path, [*steps, failure(7)], exit_code=1)
    assert [round(one.rate * one.seconds) for one in watch.growth] == leaked
    assert all(one.line.line == 3 for one in watch.growth) and watch.shortage.pid == 7


@pytest.mark.parametrize("text", ["", "[]", '{"censuses": [{"moment": 3}]}'])
def test_damaged_notes_cost_only_their_own_process(tmp_path, text):
    (tmp_path / "8.memory").write_text(text)
    watch = read(tmp_path, [census("step", 2, 0)])
    assert "damaged" in watch.unsplit[0] and watch.figures.processes[0].memory
