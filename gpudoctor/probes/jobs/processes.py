"""Folding the processes on the GPUs into jobs, and counting what they do."""

import os
import re
import time
from collections import defaultdict

from gpudoctor.probes.jobs.lineage import (
    SHELLS,
    arguments,
    chain_to_launcher,
    orphan_kind,
    rank_of,
    variables,
)
from gpudoctor.probes.records import Activity, Counters, JobList, LiveJob, Member
from gpudoctor.system.procfs import Task, list_numbers, process, read_text
from gpudoctor.workers.server import calling

_TICKS = os.sysconf("SC_CLK_TCK")
_SCHEDULERS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_JOB_SPOOL_DIR", "_CONDOR_JOB_AD")
_THEIR_DAEMONS = ("slurmstepd", "pbs_mom", "sbatchd", "sge_shepherd", "condor_starter")
_NOTEBOOKS = ("ipykernel_launcher", "ipykernel", "ipykernel_launcher.py", "colab_kernel_launcher")
_FAULT_AROUND = 64 << 10  # what one page fault can map of a file


def describe(reply: JobList, pids: list[int]) -> None:
    calling("looking up jobs")
    children: dict[int, list[Task]] = defaultdict(list)
    for task in filter(None, map(process, list_numbers("/proc"))):
        children[task.parent].append(task)
    jobs: dict[object, list[list[Task]]] = defaultdict(list)
    for holder in filter(None, map(process, pids)):
        chain = chain_to_launcher(holder)
        jobs[_kinship(chain[-1])].append(chain)
    reply.jobs = [_job(chains, children, set(pids)) for chains in jobs.values()]


def identify(reply: JobList, pids: list[int]) -> None:
    """Each process as a job of its own."""
    calling("looking up jobs")
    reply.jobs = [
        _job([[task]], defaultdict(list), set()) for task in filter(None, map(process, pids))
    ]


def _kinship(first: Task) -> object:
    """What groups processes into a job. Orphans have no launcher, so their surroundings do."""
    if not orphan_kind(first):
        return first.pid
    found = variables(first)
    run = (found.get("TORCHELASTIC_RUN_ID"), found.get("MASTER_PORT"))
    return first.user(), first.container(), run if run[0] else (first.group, run)


def _family(holder: Task, children: dict[int, list[Task]], on_gpus: set[int]) -> list[Task]:
    """A process on a GPU, and those of its descendants that only serve it."""
    family = [holder]
    for task in family:
        others = (one for one in children[task.pid] if one.pid not in on_gpus)
        family += (one for one in others if one.state != "Z" and not _is_ours(one))
    return family


def _job(chains: list[list[Task]], children: dict[int, list[Task]], on_gpus: set[int]) -> LiveJob:
    holders = sorted((chain[0] for chain in chains), key=lambda task: task.started)
    oldest, user = holders[0], holders[0].user()
    # The shell that someone types in, and a scheduler's daemon, are no part of their job.
    launchers = (task for chain in chains for task in chain[1:] if task.name not in SHELLS)
    found: dict[int, tuple[Task, int | None]] = {
        task.pid: (task, None)
        for task in launchers
        if task.user() == user and not task.name.startswith(_THEIR_DAEMONS)
    }
    for holder in holders:
        found |= {task.pid: (task, holder.pid) for task in _family(holder, children, on_gpus)}
    tasks = sorted(found.values(), key=lambda pair: (pair[0].started, pair[0].pid))
    names = (_script(task) for task in (oldest, *(task for task, _ in tasks)))
    name, settings = next(filter(None, names), oldest.name), variables(oldest)
    above = (task.name for task in filter(None, map(process, oldest.ancestors())))
    slurm_job = oldest.slurm_job() or _digits(settings.get("SLURM_JOB_ID", ""))
    return LiveJob(
        members=[_member(task, serves) for task, serves in tasks],
        name="notebook kernel" if name in _NOTEBOOKS else name,
        user=user,
        seconds=round(time.clock_gettime(time.CLOCK_BOOTTIME) - tasks[0][0].started / _TICKS, 1),
        container=oldest.container(),
        slurm_job=slurm_job,
        scheduled=bool(slurm_job or settings.keys() & _SCHEDULERS)
        or any(one.startswith(_THEIR_DAEMONS) for one in above),
        notebook=name in _NOTEBOOKS,
        orphans=orphan_kind(chains[0][-1]),
    )


def _is_ours(task: Task) -> bool:
    """A notebook may have started this very look."""
    return task.pid == os.getppid() or task.name.startswith("gpudoctor")


def _digits(text: str) -> str | None:
    return text if re.fullmatch(r"[0-9]{1,12}", text) else None


def _member(task: Task, serves: int | None) -> Member:
    inner = re.search(r"^NSpid:.*\s(\d+)$", read_text(f"{task.directory}/status") or "", re.M)
    return Member(
        pid=task.pid,
        name=task.name,
        started=task.started,
        serves=serves,
        inner_pid=int(inner[1]) if inner else None,
        rank=rank_of(task) if serves == task.pid else None,
        state=task.state,
    )


def _script(task: Task) -> str:
    """The file or module that Python runs, and none of its arguments. Empty if there is none."""
    words = arguments(task)
    name = _script_in(words, task.name)
    if name == "gpudoctor" and "--" in words[:-1]:  # a `run` that has not become its command yet
        command = words[words.index("--") + 1 :]
        return _script_in(command, os.path.basename(command[0])[:80])
    return name


def _script_in(command: list[str], program_name: str) -> str:
    program, *words = command
    if not re.fullmatch(r"(?:\S*/)?python[\d.]*t?", program):
        return program_name
    rest = iter(words)
    for word in rest:
        if word == "-" or re.match(r"-[bBdEiIOPqsSuvx]*c", word):
            break
        if module := re.match(r"-[bBdEiIOPqsSuvx]*m(.*)", word):
            return (module[1] or next(rest, ""))[:80]
        if re.fullmatch(r"-[bBdEiIOPqsSuvx]*[WX]|--check-hash-based-pycs", word):
            next(rest, None)
        elif not word.startswith("-"):
            return os.path.basename(word)[:80]
    return ""


def count(reply: Activity, pids: list[int], on_gpus: list[int]) -> None:
    tasks = (task for task in map(process, pids) if task and task.life() == "live")
    reply.counters = [_counters(task, task.pid in on_gpus) for task in tasks]


def _counters(task: Task, is_on_a_gpu: bool) -> Counters:
    io = dict(re.findall(r"^(\w+): (\d+)$", read_text(f"{task.directory}/io") or "", re.M))
    # torch runs each backward pass in these threads, and has named them since 2.4.
    autograd = (
        [one for one in task.threads() if one.name.startswith("pt_autograd_")]
        if is_on_a_gpu
        else []
    )
    states = "".join(read_text(f"{one.directory}/status") or "" for one in autograd)
    return Counters(
        pid=task.pid,
        started=task.started,
        state=task.state,
        cpu_seconds=task.cpu_ticks / _TICKS,
        read=int(io["rchar"]) + task.faults * _FAULT_AROUND if io else None,
        written=int(io["wchar"]) if io else None,
        backward_wakes=sum(
            map(int, re.findall(r"^voluntary_ctxt_switches:\s*(\d+)", states, re.M))
        ),
        backward_seconds=sum(one.cpu_ticks for one in autograd) / _TICKS,
    )
