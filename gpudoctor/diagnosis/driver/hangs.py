"""Rules about a driver that hangs or crashes its caller."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.driver.waking import SECONDS_TO_WAKE
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.diagnosis.subject import Gap, Gaps
from gpudoctor.text.units import duration_text

HARDWARE = ("gpu-fell-off-bus", "gsp-timeout", "ecc-uncorrectable", "gpu-init-failed", "xid-error")
_KEEP_AWAKE = "sudo nvidia-smi -pm 1"
_SURELY_HUNG = 10  # seconds


def _surely_hung_after(context: Context) -> float:
    return 2 * _SURELY_HUNG + SECONDS_TO_WAKE * context.asleep if context.asleep else _SURELY_HUNG


def waking_gaps(context: Context) -> Gaps:
    cure = f"`{_KEEP_AWAKE}` keeps them awake"
    seconds, stalls = context.driver.wake_seconds or 0, context.evidence.stalls
    timed_out = any(stall.outcome == "timed-out" and stall.in_driver for stall in stalls)
    if context.asleep > 1 and (timed_out or context.evidence.abandoned):
        why = f"{context.asleep} GPUs may need a longer --timeout to wake; {cure}"
        yield Gap("persistence mode", why)
    elif seconds >= SECONDS_TO_WAKE and context.driver.persistent is False:
        why = f"persistence mode is off, and the GPUs took {duration_text(seconds)} to wake; {cure}"
        yield Gap("ECC errors of earlier jobs", why)


@Rule("driver-hung", caused_by=HARDWARE)
def driver_hung(context: Context) -> Claims:
    """A driver call did not return.

    What was seen: The named call outlived the deadline, or an earlier check's worker is still
    stuck. It is confirmed after 10 seconds, or where GPUs may still have been waking, after 20 and
    5 more for each. Time in which the check was paused does not count.
    Why it matters: Jobs and nvidia-smi will hang in the same place.
    What to do: Look for an Xid in the kernel log. A process that SIGKILL cannot end takes a reboot.
    When this is wrong: Without persistence mode, eight healthy GPUs can take 25 seconds to wake.
    A wait that waking could explain makes the verdict unknown, and is no finding.
    Sources: NVIDIA's open kernel modules.
    """
    for stall in filter(context.is_hang, context.evidence.stalls):
        claim = Claim(
            f"The driver did not return from {stall.call}.",
            context.refs_at(stall.gpu),
            action="reboot",
            seen=[f"The call was given up after {stall.seconds:.0f} s."],
            advice="Reboot.",
            facts={"call": stall.call, "seconds": stall.seconds},
        )
        if stall.seconds < _surely_hung_after(context):
            claim.confidence = "likely"
            claim.advice = "Try a longer --timeout. If it still hangs, reboot."
            if context.asleep:
                claim.advice += " If it was only slow to wake, turn persistence mode on:"
                claim.commands = [_KEEP_AWAKE]
        if stall.abandoned:
            claim.seen.append(f"Its worker, PID {stall.pid}, has not gone after SIGKILL.")
        yield claim
    for worker in context.evidence.abandoned:
        place = f", in {worker.waiting_in}" if worker.waiting_in else ""
        if worker.age >= SECONDS_TO_WAKE * context.asleep:
            yield Claim(
                "A worker of an earlier check is still stuck in the driver, so no new one was "
                "started.",
                action="reboot",
                seen=[f"PID {worker.pid}, started {duration_text(worker.age)} ago{place}."],
                advice="Reboot, unless it goes by itself.",
                confidence="confirmed" if worker.age >= _surely_hung_after(context) else "likely",
            )


_DRIVER_CRASHED_REMEDIES = {
    "kernel-oops": Remedy(
        "Reboot. If it happens again, install another release of the driver.", action="reboot"
    )
}


@Rule("driver-crashed", caused_by=HARDWARE, remedies=_DRIVER_CRASHED_REMEDIES)
def driver_crashed(context: Context) -> Claims:
    """A driver library crashed the process that called it.

    What was seen: A worker died of a signal such as SIGSEGV inside the named call.
    Why it matters: Jobs make the same calls.
    What to do: Look for stray libraries in LD_LIBRARY_PATH and LD_PRELOAD, then reinstall the
    driver and reboot.
    When this is wrong: A crash in a rare NVML query may never touch a job.
    Sources: nvml.h, cuda.h.
    """
    for stall in context.evidence.stalls:
        if stall.outcome == "crashed" and stall.in_driver:
            yield Claim(
                f"The driver crashed with {stall.detail} in {stall.call}.",
                context.refs_at(stall.gpu),
                advice="Look for a stray NVIDIA library in LD_LIBRARY_PATH and LD_PRELOAD. "
                "If there is none, reinstall the driver and reboot.",
            )
