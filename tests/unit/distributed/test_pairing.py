from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.distributed.judging import Roll, judge
from gpudoctor.distributed.pairing import RankResult, Round, culprits, first_pairs, second_pairs
from gpudoctor.distributed.rank_env import first_host
from gpudoctor.model.fleet import Node
from gpudoctor.model.request import Request

HUNG, SLOWER = RankResult("hung", "joining"), RankResult("passed", seconds=0.1)


def play(groups, bad, mishap):
    good = RankResult("passed", seconds=0.01)
    return Round(
        groups, {r: mishap if bad & set(group) else good for group in groups for r in group}
    )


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


def report_of(bad, mishap, whole=None):
    hosts = layout(4, 1)
    checks = {rank: Node(host, "healthy", gpu_count=1) for rank, host in hosts.items()}
    played = [whole or play([list(hosts)], bad, mishap), *rounds(hosts, bad, mishap)]
    return judge(Roll(4, hosts, checks, rounds=played), Request())


def test_a_hang_a_wrong_sum_and_a_known_error_each_name_the_node():
    unreachable = RankResult("failed", "joining", "NCCL WARN socketStartConnect: No route to host")
    for mishap, fault in (
        (HUNG, "nccl-timeout"),
        (RankResult("wrong", "reducing"), "nccl-failed"),
        (unreachable, "nccl-network"),
    ):
        report = report_of({2}, mishap)
        assert [(f.id, f.hosts) for f in report.findings] == [(fault, "n2")]
        assert (report.verdict, report.exclude) == ("unhealthy", "n2")


def test_a_start_that_only_outlasted_a_short_wait_is_unknown():
    assert report_of({0, 1, 2, 3}, RankResult("hung", "joining", seconds=18)).verdict == "unknown"
    assert report_of({0, 1, 2, 3}, RankResult("hung", "joining", seconds=72)).verdict == "unhealthy"


def test_a_rank_that_goes_silent_is_named():
    whole = Round([[0, 1, 2, 3]], dict.fromkeys(range(3), HUNG) | {3: RankResult("silent")})
    (found,) = report_of(set(), HUNG, whole).findings
    assert found.summary == "Rank 3 on n3 stopped answering during the collective."


def test_the_first_host_of_a_slurm_list():
    assert list(map(first_host, ["gpu[017-020,031],x", "a,b[1-2]", "r[1-2]n[03,5]"])) == [
        "gpu017",
        "a",
        "r1n03",
    ]
