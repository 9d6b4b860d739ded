"""Naming the rank at fault, from RAS's status, torch's log and flight recorders."""

import io
import os
import pickle
import tarfile
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpudoctor
from gpudoctor.collectives.ras_json import read_json
from gpudoctor.collectives.ras_text import read_text
from gpudoctor.logs.explainer import Explainer
from tests.support.archives import tarred
from tests.support.ras import as_json, as_text, dump

PIDS = range(700, 720)
STUCK = [{0: 6, 1: 5, 2: 6}]


def named(report):
    return [(one.id, one.ranks) for one in report.findings if not one.caused_by]


def of_files(files):
    explainer = Explainer()
    explainer.add("", io.BufferedReader(io.BytesIO(tarred(files))))
    return explainer.report()


def of_dumps(*dumps):
    return of_files({f"trace_rank_{rank}": one for rank, one in enumerate(dumps) if one})


@pytest.mark.parametrize("say", [as_json, as_text])
@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([{0: 6, 1: 6, 2: 6}], []),
        (STUCK, [("job-hung", [1])]),
        ([{0: 10, 1: 9, 2: 10}, {0: 1, 1: 2, 2: 1}], [("collective-mismatch", [1])]),
        ([{0: 10, 1: 9}, {0: 1, 1: 2}], [("collective-mismatch", [])]),
        ([{0: 6, 1: None, 2: 6}], [("rank-died", [1])]),
        # Rank 4 is behind too, but only because it waits for rank 5 in their own group.
        ([{**dict.fromkeys(range(8), 3), 4: 2, 5: 2}, {4: 9, 5: 8}], [("job-hung", [5])]),
    ],
)
def test_a_pasted_status(say, groups, expected):
    report = gpudoctor.explain(f"$ ncclras\n{say(groups, PIDS)}")
    assert named(report) == expected and report.verdict != "unknown"
    assert all(one.confidence != "confirmed" for one in report.findings)


def test_several_samples_tell_a_hang_from_a_straggler_and_name_the_host():
    first = as_text(STUCK, PIDS, host=lambda rank: f"10.1.1.{rank}")
    (found,) = gpudoctor.explain(first + first).findings
    assert (found.id, found.confidence, found.facts["host"]) == ("job-hung", "likely", "10.1.1.1")
    later = as_text([{0: 9, 1: 8, 2: 9}], PIDS, host=lambda rank: f"10.1.1.{rank}")
    assert named(gpudoctor.explain(first + later)) == [("straggler", [1])]


def test_a_status_that_is_cut_short_is_not_healthy():
    assert gpudoctor.explain(as_json(STUCK, PIDS)[:900]).verdict == "unknown"


@given(st.data())
def test_a_spoiled_reply_is_read_or_refused(data):
    say, read = data.draw(st.sampled_from([(as_json, read_json), (as_text, read_text)]))
    words = say([{0: 6, 1: 5, 2: 6, 3: None}], PIDS).split(" ")
    place = data.draw(st.sampled_from([n for n, word in enumerate(words) if word]))
    words[place] = data.draw(
        st.sampled_from(["", "[],", "{},", "null,", "1e999,", "9" * 30, '"a",'])
    )
    try:
        assert read(" ".join(words))
    except ValueError as error:
        assert str(error)


def counts(rank, launched, finished, second=42, sender="this local rank"):
    return (
        f"[rank{rank}]:[E301 10:22:{second}.1 ProcessGroupNCCL.cpp:1] [PG ID 0 PG GUID 0"
        f"(default_pg) Rank {rank}] Received a dump signal due to a collective timeout from "
        f"{sender} and we "
        f"will try our best to dump the debug info. Last enqueued NCCL work: {launched}, last "
        f"completed NCCL work: {finished}.\n"
    )


def timeout(rank, second=42):
    return (
        f"[rank{rank}]:[E301 10:22:{second}.1 ProcessGroupNCCL.cpp:1] [Rank {rank}] Watchdog "
        "caught collective operation timeout: WorkNCCL(SeqNum=31, OpType=BROADCAST, NumelIn=4, "
        "NumelOut=4, Timeout(ms)=30000) ran for 30010 milliseconds before timing out.\n"
    )


@pytest.mark.parametrize("width", [1000, 80])
def test_the_rank_that_enqueued_less_and_not_the_launchers_root_cause(width):
    lines = [timeout(2), counts(0, 33, 30), counts(1, 30, 30), counts(2, 31, 30)]
    lines.append("failed (exitcode: -6) local_rank: 2 (pid: 702) of binary: python")
    report = gpudoctor.explain("\n".join(textwrap.fill(line, width) for line in lines))
    assert named(report) == [("job-hung", [1])] and "broadcast 31" in report.findings[0].summary
    assert [one.ranks for one in report.findings if one.id == "nccl-timeout"] == [[1]]


def test_ranks_that_all_wait_name_nobody_and_point_to_the_dumps():
    dumped = "ProcessGroupNCCL preparing to dump debug info."
    report = gpudoctor.explain(timeout(0) + counts(0, 33, 30) + counts(1, 31, 30) + dumped)
    assert named(report) == [("nccl-timeout", [])]
    assert "comm_lib_trace_rank_" in report.findings[0].commands[0]


@pytest.mark.parametrize(("second", "fault"), [(15, "rank-died"), (41, "nccl-timeout")])
def test_a_signal_long_before_the_timeout_is_a_peers_error(second, fault):
    report = gpudoctor.explain(counts(0, 31, 30, second, " rank 2") + timeout(0))
    assert named(report) == [(fault, [])]


def test_a_lost_peer_before_the_word_timeout_is_a_dead_rank():
    lost = "NCCL error: remote process exited or there was a network error\n"
    assert named(gpudoctor.explain(lost + counts(0, 31, 30))) == [("rank-died", [])]
    assert named(gpudoctor.explain(timeout(0) + lost)) == [("nccl-timeout", [])]


@pytest.mark.parametrize(
    "lagging",
    [
        "[1, 5] finished collective #30, but didn't join collective #31 (count from 1)",
        "ranks [1, 5] are the lagging ranks that caused this timeout.",
    ],
)
def test_the_desync_report(lagging):
    report = gpudoctor.explain(f"{timeout(0)}\t - To our best knowledge,\n\t   {lagging}")
    assert named(report) == [("job-hung", [1, 5])]


WAITS, DONE = dump(3, 20, 19), dump(3, 20, 20)


@pytest.mark.parametrize(
    ("others", "its", "expected"),
    [
        (DONE, DONE, []),
        (WAITS, dump(3, 19, 19), [("job-hung", [1])]),
        (WAITS, None, [("rank-died", [1])]),
        (WAITS, WAITS, [("job-hung", [])]),
        (WAITS, dump(3, 20, 19, profiling_name="nccl:broadcast"), [("collective-mismatch", [1])]),
        (WAITS, dump(3, 20, 19, input_sizes=[[8]]), [("collective-mismatch", [1])]),
        (DONE, dump(3, 20, 20, wait=0.01), [("straggler", [1])]),
    ],
    ids=["healthy", "behind", "dead", "joined", "another call", "another shape", "late"],
)
def test_flight_recorders(others, its, expected):
    assert named(of_dumps(others, its, others)) == expected


def test_dumps_in_an_archive_give_the_line_and_too_few_give_no_verdict():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as packed:
        for rank, data in enumerate([WAITS, dump(3, 19, 19), WAITS]):
            (member := tarfile.TarInfo(f"trace_rank_{rank}")).size = len(data)
            packed.addfile(member, io.BytesIO(data))
    assert "fit.py:10" in str(gpudoctor.explain(archive.getvalue()))
    assert of_dumps(DONE, None, DONE).verdict == "unknown"


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_dump_runs_no_code_and_a_damaged_one_is_said(tmp_path, monkeypatch):
    trap = pickle.dumps({"pg_config": Trap(str(tmp_path / "ran"))}, protocol=2)
    for data, why in [
        (trap, "names code"),
        (DONE[:900], "cut short"),
        (DONE[:200] + b"r\xff" * 9, ""),
    ]:
        report = of_dumps(DONE, data, DONE)
        assert report.verdict == "unknown" and why in report.not_checked[0].why
    assert not (tmp_path / "ran").exists()
    monkeypatch.setattr("gpudoctor.logs.flight_recorder.LARGEST_DUMP", 1000)
    with pytest.raises(gpudoctor.UsageError, match="dump of over"):
        of_dumps(DONE)


def gloo_dump(launched, retired):
    """As torch 2.13 writes it: no entry is ever completed, and the group's ranks have no name."""
    saved = pickle.loads(dump(2, launched, 0))
    saved["pg_config"] = {"": {"ranks": "[0, 1]"}}
    for one in saved["entries"]:
        one |= {"profiling_name": "gloo:all_reduce", "retired": one["collective_seq_id"] <= retired}
    return pickle.dumps(saved, protocol=2)


def test_gloo_has_finished_what_it_has_retired():
    assert named(of_dumps(gloo_dump(5, 5), gloo_dump(5, 5))) == []
    assert named(of_dumps(gloo_dump(5, 4), gloo_dump(4, 4))) == [("job-hung", [1])]
    assert named(of_dumps(gloo_dump(5, 4), None)) == [("rank-died", [1])]


def test_a_dump_of_an_older_torch_is_called_old_and_not_damaged():
    saved = pickle.loads(DONE)
    for one in saved["entries"]:
        one["seq_id"] = one.pop("collective_seq_id")
    report = of_dumps(DONE, pickle.dumps(saved, protocol=2), DONE)
    assert "before 2.4" in str(report.not_checked)


def test_nccl_2_24_gives_missing_ranks_as_bare_numbers():
    status = "#0-0 (0123456789abcdef) INCOMPLETE\n  Missing communicator data from 2 ranks\n"
    standing = read_text(f"{status}  The missing ranks: 3,5\n")
    assert [rank.number for rank in standing.culprits] == [3, 5]
