import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.diagnosis.nccl.pairing import culprits, first_pairs, second_pairs
from gpudoctor.distributed.rank_env import first_host
from gpudoctor.fleet.job import report_on_job
from gpudoctor.fleet.saved import merge_files
from gpudoctor.model.codec import encode
from gpudoctor.model.distributed import DistributedEvidence, JobRank, RankResult, Round
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.fleet import JobRecord, Node, RankCheck
from gpudoctor.model.request import Policy, Request

HUNG, SLOWER = RankResult(0, "hung", "joining"), RankResult(0, "passed", seconds=0.1)


def play(groups, bad, mishap):
    good = RankResult(0, "passed", seconds=0.01)
    results = (
        replace(mishap if bad & set(group) else good, rank=r) for group in groups for r in group
    )
    return Round(groups, list(results))


def rounds(hosts, bad, mishap):
    first = play(first_pairs(hosts), bad, mishap)
    return [first, play(second_pairs(first, hosts), bad, mishap)]


def layout(nodes, each):
    return {rank: f"n{rank // each}" for rank in range(nodes * each)}


@given(st.integers(1, 9), st.integers(1, 8), st.data())
def test_one_bad_rank_is_found(nodes, each, data):
    hosts = layout(nodes, each)
    bad = {data.draw(st.sampled_from(sorted(hosts)))}
    found = culprits(rounds(hosts, bad, HUNG), hosts)
    provable = len(hosts) > 3 or (len(hosts) == 3 and bad != {0})  # some pair has to pass
    assert found == (sorted(bad) if provable else [])


@given(st.integers(4, 9), st.integers(1, 8), st.sampled_from([HUNG, SLOWER]), st.data())
def test_one_bad_node_is_found_and_no_other_is_blamed(nodes, each, mishap, data):
    hosts = layout(nodes, each)
    node = data.draw(st.sampled_from(sorted(set(hosts.values()))))
    bad = {rank for rank in hosts if hosts[rank] == node}
    assert {hosts[rank] for rank in culprits(rounds(hosts, bad, mishap), hosts)} == {node}


@given(st.integers(1, 6), st.integers(1, 4), st.booleans())
def test_nobody_is_blamed_when_all_pairs_pass_or_all_fail(nodes, each, all_fail):
    hosts = layout(nodes, each)
    assert culprits(rounds(hosts, set(hosts) if all_fail else set(), HUNG), hosts) == []


def report_of(bad, mishap, whole=None, absent=()):
    hosts = layout(4, 1)
    ranks = [JobRank(rank, host, rank not in absent, gpus=[host]) for rank, host in hosts.items()]
    checks = [RankCheck(rank, Node(hosts[rank], "healthy")) for rank in hosts if rank not in absent]
    played = [whole or play([list(hosts)], bad, mishap), *rounds(hosts, bad, mishap)]
    evidence = Evidence(Request(), "", "n0", job=DistributedEvidence(ranks, rounds=played))
    return report_on_job(JobRecord(evidence, checks))


@pytest.mark.parametrize(
    ("mishap", "faults"),
    [
        (HUNG, ["nccl-timeout"]),
        (RankResult(0, "wrong", "reducing"), ["nccl-failed"]),
        (
            RankResult(0, "failed", "joining", "NCCL WARN socketStartConnect: No route to host"),
            ["nccl-network", "nccl-failed"],
        ),
    ],
)
def test_a_hang_a_wrong_sum_and_a_known_error_each_name_the_node(mishap, faults):
    report = report_of({2}, mishap)
    assert [(f.id, f.hosts, f.ranks) for f in report.findings] == [
        (fault, "n2", [2]) for fault in faults
    ]
    assert (report.verdict, report.exclude) == ("unhealthy", "n2")


def test_a_collective_that_cannot_start_has_one_cause():
    said = "NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 3b000"
    cause, symptom = report_of({0, 1, 2, 3}, RankResult(0, "failed", "joining", said)).findings
    assert (cause.id, cause.caused_by) == ("nccl-duplicate-gpu", None)
    assert (symptom.id, symptom.caused_by) == ("nccl-failed", cause.key)


def test_a_cuda_error_is_put_on_the_rank_that_met_it_and_not_on_its_victims():
    whole = play([[0, 1, 2, 3]], {0}, HUNG)
    whole.results[1] = RankResult(1, "failed", "reducing", "CUDA error: uncorrectable ECC error")
    cause = report_of(set(), HUNG, whole).findings[0]
    assert (cause.id, cause.hosts, cause.facts["cuda_error"]) == ("ecc-uncorrectable", "n1", 214)


def test_the_saved_evidence_is_judged_again(tmp_path):
    report = report_of({2}, HUNG, absent=[3])
    saved = encode(report) | {"findings": [], "nodes": [], "verdict": "healthy"}
    (file := tmp_path / "job.json").write_text(json.dumps(saved))
    assert replace(merge_files([str(file)]), time=report.time) == report
    assert report.exclude == "n[2-3]"


def test_a_start_that_only_outlasted_a_short_wait_is_unknown():
    assert (
        report_of({0, 1, 2, 3}, RankResult(0, "hung", "joining", seconds=18)).verdict == "unknown"
    )
    assert (
        report_of({0, 1, 2, 3}, RankResult(0, "hung", "joining", seconds=72)).verdict == "unhealthy"
    )


def test_a_rank_that_goes_silent_is_named():
    whole = play([[0, 1, 2, 3]], {0}, HUNG)
    whole.results[3] = RankResult(3, "silent")
    (found,) = report_of(set(), HUNG, whole).findings
    assert found.summary == "Rank 3 on n3 stopped answering during the collective."


def test_the_first_host_of_a_slurm_list():
    assert list(map(first_host, ["gpu[017-020,031],x", "a,b[1-2]", "r[1-2]n[03,5]"])) == [
        "gpu017",
        "a",
        "r1n03",
    ]


@pytest.mark.parametrize(
    ("floors", "nccl", "confidences"),
    [
        ({}, None, []),
        ({"network_bus_rate": 149e9, "nccl_bus_rate": 400e9}, None, []),
        ({"network_bus_rate": 151e9}, None, ["confirmed"]),
        ({"nccl_bus_rate": 400e9}, None, ["likely"]),
        ({"network_bus_rate": 151e9}, False, []),
    ],
)
def test_the_bus_bandwidth_is_the_slowest_ranks_and_is_held_to_the_floor(floors, nccl, confidences):
    hosts = layout(2, 2)
    times = [0.005, 0.005, 0.01, 0.005]
    results = [RankResult(n, "passed", "", "", 0.001, 10**9, one) for n, one in enumerate(times)]
    ranks = [JobRank(rank, host, arrived=True) for rank, host in hosts.items()]
    job = DistributedEvidence(ranks, rounds=[Round([list(hosts)], results)])
    request = Request("full", nccl=nccl, policy=Policy(floors=floors))
    report = report_on_job(JobRecord(Evidence(request, "", "n0", job=job), []))
    assert (report.collective.bus_rate, report.collective.hosts) == (pytest.approx(150e9), 2)
    assert [found.confidence for found in report.findings] == confidences
    assert report.exit_code(request) == len(confidences)
    assert bool(report.not_checked) == (nccl is False)
