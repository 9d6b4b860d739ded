"""What load a device may get. Collection acts on this, and the report says what would change it."""

from gpudoctor.diagnosis.occupancy.usage import CONTEXT_SIZE, Usage
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE, COMPUTE_PROHIBITED, Target
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.results import ActiveTest

CALLER_HAS_STARTED = "the gate's block started CUDA"
HAS_AN_MPS_SERVER = "an MPS server is on it"
JOB_HAS_STARTED = "a job has just started"


def plan_test(evidence: Evidence, target: Target, usage: Usage) -> ActiveTest:
    gpu = target.gpu
    if isinstance(gpu.answered, Unavailable) and gpu.answered.unavailable != "unsupported":
        return ActiveTest("undecided", "NVML cannot reach it")
    if got(gpu.compute_mode) == COMPUTE_PROHIBITED:
        return ActiveTest("skip", "compute is prohibited")
    if not usage.idle:
        return _beside_others(evidence, target, usage)
    if got(gpu.compute_mode) == COMPUTE_EXCLUSIVE:  # which has room for one context
        if usage.caller:
            return ActiveTest("skip", f"exclusive mode, and {CALLER_HAS_STARTED}")
        if evidence.request.caller and not evidence.request.caller_waits:
            return ActiveTest("skip", "exclusive mode, and the gate's block may start CUDA")
    if usage.caller:
        return ActiveTest("bounded", CALLER_HAS_STARTED)
    if evidence.request.local_ranks > max(1, len(evidence.job_uuids)):
        return ActiveTest("bounded", "several ranks share it")
    if usage.desktop:
        return ActiveTest("bounded", "it drives a display")
    if usage.mps:
        return ActiveTest("bounded", HAS_AN_MPS_SERVER)
    if gpu.shares_system_memory or evidence.host.tegra:
        return ActiveTest("bounded", "it shares system memory")
    if got(target.device.memory) is None:
        return ActiveTest("bounded", "its memory use is unknown")
    return ActiveTest("sweep")


def _beside_others(evidence: Evidence, target: Target, usage: Usage) -> ActiveTest:
    reasons = {"busy": usage.in_use, "ghost memory": usage.ghostly, "leased": usage.leased}
    why = next(filter(reasons.get, reasons), "being tested")
    exclusive, memory = got(target.gpu.compute_mode) == COMPUTE_EXCLUSIVE, got(target.device.memory)
    if usage.testers:
        return ActiveTest("skip", why)
    if evidence.request.include_busy:
        if exclusive:
            return ActiveTest("skip", "busy, exclusive mode")
        # Our context must not take the last of the memory that the job is about to ask for.
        if memory and memory.free < 2 * CONTEXT_SIZE:
            return ActiveTest("skip", f"{why}, no room")
        return ActiveTest("bounded", why, beside_a_job=True)
    if memory and memory.has_ample_room and not (exclusive or usage.leased or usage.mps):
        return ActiveTest("tiny", why, beside_a_job=True)
    return ActiveTest("skip", why)
