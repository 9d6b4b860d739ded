"""The rule about a CUDA error that no other fault explains."""

from gpudoctor.catalog.codes import INVALID_DEVICE, NO_DEVICE, NOT_READY, OUT_OF_MEMORY, UNAVAILABLE
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.driver.cuda_failures import Failure, codes_in, failures
from gpudoctor.diagnosis.driver.hangs import HARDWARE
from gpudoctor.diagnosis.driver.uvm import uvm_refuses
from gpudoctor.diagnosis.gpu.commands import reset_command
from gpudoctor.diagnosis.gpu.xid_claims import reload_cannot_cure
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.host import UVM_NODE
from gpudoctor.text.units import size_text

_NOT_LICENSED, _OF_MPS = 102, range(805, 811)
_NOT_THE_GPUS = (OUT_OF_MEMORY, UNAVAILABLE, NO_DEVICE, INVALID_DEVICE)


@Rule(
    "cuda-failed",
    suffers_from_neighbours=True,
    caused_by=(*HARDWARE, "reset-required", "uvm-bad-state"),
    consults=("host.uvm_open",),
)
def cuda_failed(context: Context) -> Claims:
    """The active test failed with a CUDA error that no other fault id covers.

    What was seen: The named call failed in a fresh process. It is only a warning if a second try
    passed and no other GPU explains the first.
    Why it matters: A job would fail in the same way.
    What to do: Deal with the cause if one is linked. Otherwise reset the GPU.
    When this is wrong: A `ulimit -v`, an MPS limit or a vGPU licence is not the GPU's fault.
    Sources: cuda.h.
    """
    for failure in failures(context, "cuda-failed"):
        yield _claim(context, failure)
    if failures(context):
        return
    if uvm_refuses(context) and reload_cannot_cure(context):
        summary = f"Opening {UVM_NODE} gives an I/O error, which a reload will not cure."
        yield Claim(summary, action="reboot", advice="Reboot.")
    for target in context.targets:
        first = target.device.test.first_failure
        if first and target.device.test.passed and first.code not in _NOT_THE_GPUS:
            yield Claim(
                f"{first}, but a second try passed.",
                [ref(target)],
                action="none",
                advice="Check again. If it keeps happening, look for an Xid in the kernel log.",
                severity="warning",
                confidence="possible",
            )


def _claim(context: Context, failure: Failure) -> Claim:
    claim = Claim(f"{failure.error}.", failure.gpus, action="reboot", advice="Reboot.")
    claim.facts = codes_in([failure])
    if failure.message:
        claim.summary, claim.seen = "CUDA failed.", [failure.seen]
    code, limit = failure.error.code, context.host.address_space_limit
    if code == OUT_OF_MEMORY and limit:
        claim.action, claim.confidence = "fix-job", "likely"
        claim.seen = [f"The address space is limited to {size_text(limit)}."]
        claim.advice = "CUDA reserves far more addresses than memory. Lift the limit:"
        claim.commands = ["ulimit -v unlimited"]
    elif code == NOT_READY:  # its other causes belong to fabric-manager-down
        claim.action = "fix-setup"
        claim.seen.append("Confidential computing is on, and the GPUs are not yet ready.")
        claim.advice = "Run your attestation, which makes them ready. To do without one:"
        claim.commands = ["sudo nvidia-smi conf-compute -srs 1"]
    elif code == _NOT_LICENSED:
        claim.action, claim.advice = "fix-setup", "Check the vGPU licence."
    elif code in _OF_MPS:
        claim.action, claim.advice = "fix-setup", "Check the MPS daemon's log."
    elif context.host.wsl:
        claim.advice, claim.commands = "Restart WSL from Windows:", ["wsl --shutdown"]
    elif failure.target and not any(gpu.lost for gpu in context.gpus):
        claim.action, claim.advice = "reset-gpu", ""
        claim.commands = [reset_command(failure.target.gpu)]
    return claim
