from gpudoctor.model.watch import Watched, WatchEvidence
from tests.support.evidence import paste
from tests.support.rules import judges
from tests.unit.logs.job_samples import ENDINGS, KILLED


@judges("job-failed", "info")
def test_a_failure_and_a_job_that_was_told_to_stop(evidence, gpu):
    evidence.watch = WatchEvidence(Watched(9.0, 45, exit_code=143))
    yield
    evidence.watch.interrupted = True


@judges("host-oom")
def test_a_kill_out_of_the_blue_and_one_at_the_time_limit(evidence, gpu):
    paste(evidence, "srun: error: n4: task 0: Killed")
    yield
    paste(
        evidence,
        "*** JOB 41 ON n4 CANCELLED DUE TO TIME LIMIT ***\nsrun: error: n4: task 0: Killed",
    )


@judges("rank-died")
def test_a_killed_rank_and_one_that_its_launcher_ended(evidence, gpu):
    paste(evidence, KILLED)
    yield
    paste(evidence, f"{ENDINGS[0]}\n{KILLED}")


@judges("collective-mismatch")
def test_different_calls_and_a_plain_timeout(evidence, gpu):
    paste(evidence, "RuntimeError: Detected mismatch between collectives on ranks.")
    yield
    paste(evidence, "Watchdog caught collective operation timeout")


@judges("scheduler-misconfigured")
def test_a_changed_count_and_a_job_that_is_only_queued(evidence, gpu):
    paste(evidence, "slurmctld: gres/gpu: Count changed on node n4 (8 != 56)")
    yield
    paste(evidence, "srun: job 41 queued and waiting for resources")
