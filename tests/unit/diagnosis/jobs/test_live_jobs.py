import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.collectives import Rank, Standing
from gpudoctor.model.jobs import GpuLoad, LiveJob, Member, Pace
from tests.support.evidence import healthy, untested, weights, xid
from tests.support.rules import faults_in, gaps_in, judges


def running(evidence, kind="behind", still=3.0, **standing):
    """Three ranks on GPU 0, of which rank 1 is idle."""
    ranks = [Member(700 + n, "python", 1, 700 + n, rank=n, cores=2.0 * (n != 1)) for n in range(3)]
    job = LiveJob(ranks, "train.py", "ada", 600, gpus=[0], bytes=1 << 30, looked=still, still=still)
    culprits = [Rank(1, 701, "10.1.1.1", local=True)]
    job.standings = [Standing(kind, 3, "ras", culprits, 1, [0, 2], 2, lead=1, **standing)]
    evidence.jobs, evidence.request.jobs = [job], True
    return job


def advancing(job, behind, rate=3, skew=0.001):
    (model,) = job.standings
    job.still, job.standings = 0, []
    for n, is_behind in enumerate(behind):
        standing = Standing("level", 3, mark=str(n), at=n, awaited=rate * n, skew=skew, lead=1)
        if is_behind:
            standing.kind, standing.culprits = "behind", model.culprits
        job.standings.append(standing)


@judges("job-hung")
def test_a_rank_behind_and_a_long_step(evidence, gpu):
    job = running(evidence)
    yield
    job.loads = [GpuLoad(0, False, 100, 100, memory=45)]


@judges("job-hung")
def test_a_gpu_that_spins_and_one_that_a_neighbour_keeps_busy(evidence, gpu):
    job = running(evidence)
    job.standings, job.loads = [], [GpuLoad(0, False, 100, 100, memory=0)]
    yield
    job.loads[0].shared = True


@judges("job-hung", "warning")
def test_a_rank_that_works_alone_and_a_pause_that_the_job_has_come_out_of_before(evidence, gpu):
    job = running(evidence, still=500)
    job.members[1].write_rate = 1e8
    yield
    job.longest_pause = 400


@judges("rank-died")
def test_a_missing_rank_and_rank_0_left_to_save_the_result(evidence, gpu):
    (standing,) = running(evidence, "missing").standings
    yield
    standing.culprit_count, standing.waiting_count = 2, 1


@judges("straggler", "warning")
def test_always_behind_and_now_and_then(evidence, gpu):
    advancing(running(evidence), [True] * 11 + [False])
    yield
    advancing(running(evidence), [True, False] * 6)


@judges("straggler", "warning")
def test_a_slow_job_and_one_that_outruns_the_reading_of_its_ranks(evidence, gpu):
    advancing(running(evidence), [True] * 12, skew=0.05)
    yield
    advancing(running(evidence), [True] * 12, rate=500, skew=0.05)


@judges("job-abandoned", "warning")
def test_stopped_by_its_owner_and_by_a_scheduler(evidence, gpu):
    job = running(evidence, "level")
    for member in job.members:
        member.state = "T"
    yield
    job.scheduled = True


@pytest.mark.parametrize(
    ("still", "local", "confidence"),
    [(20, True, "likely"), (130, True, "confirmed"), (130, False, "likely")],
)
def test_only_a_long_look_at_an_idle_rank_confirms_a_hang(still, local, confidence):
    running(evidence := healthy(), still=still).standings[0].culprits[0].local = local
    assert weights(diagnose(evidence)) == [("job-hung", "error", confidence)]


@pytest.mark.parametrize(
    ("age", "gpus", "leads"), [(60, [0], True), (900, [0], False), (60, [1], False)]
)
def test_an_xid_leads_only_on_the_jobs_gpu_and_in_its_time(age, gpus, leads):
    untested(evidence := healthy(2))
    running(evidence).gpus = gpus
    xid(evidence, 119, age=age)
    (hang,) = (one for one in diagnose(evidence).findings if one.id == "job-hung")
    assert bool(hang.caused_by) == leads


def alone(evidence, **member):
    ranks = [Member(700, "python", 1, 700, **member)]
    evidence.jobs = [LiveJob(ranks, "train.py", "ada", 600, gpus=[0], bytes=1 << 30)]
    evidence.request.jobs = True
    return evidence.jobs[0]


@judges("gpu-starved", "warning")
def test_an_idle_gpu_and_a_small_model_that_is_bound_by_launches(evidence, gpu):
    job = alone(evidence, cores=1.0)
    job.pace = Pace(seconds=10, busy=1, backward=0.3, longest_gap=0.5, count=20)
    yield
    job.pace.backward = 4


@judges("gpu-starved", "warning")
def test_idle_between_all_steps_and_only_for_one_compilation(evidence, gpu):
    job = alone(evidence, cores=1.0)
    job.pace = Pace(seconds=30, busy=6, backward=0.5, longest_gap=1, count=30)
    yield
    job.pace.longest_gap = 19


@judges("job-hung", "warning")
def test_at_rest_in_its_dataloader_and_waiting_for_a_busy_worker(evidence, gpu):
    job = alone(evidence, cores=0.0, line="train.py:9", doing="loading")
    job.still = 3
    yield
    job.members.append(Member(701, "pt_data_worker", 2, 700, cores=1.0))


def test_one_sample_is_listed_as_too_few():
    alone(evidence := healthy())
    assert "only one sample" in gaps_in(evidence)["whether PID 700 is at work"]
    assert faults_in(evidence) == []
