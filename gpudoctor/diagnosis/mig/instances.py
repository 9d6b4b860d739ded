"""Rules about MIG."""

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.gpu.commands import reset_command, smi_selector
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.model.readings import got

_MIG_NO_INSTANCES_REMEDIES = {"mig-empty": Remedy(command="sudo nvidia-smi mig -cgi 0 -C")}


@Rule("mig-no-instances", reads=("gpu.mig_count",), remedies=_MIG_NO_INSTANCES_REMEDIES)
def mig_no_instances(context: Context) -> Claims:
    """MIG is on, but the GPU has no instance to run on.

    What was seen: MIG mode is enabled, and NVML lists no compute instance.
    Why it matters: nvidia-smi shows the GPU, and CUDA finds no device. A reboot deletes instances.
    What to do: Create instances with `-C`, which adds the compute instances, or turn MIG off.
    When this is wrong: A container or a job sees only the instances that it was given.
    Sources: nvml.h.
    """
    for gpu in context.gpus:
        if gpu.partitioned and got(gpu.mig_count) == 0:
            claim = Claim(
                "MIG is on, but there is no instance for CUDA to use.",
                [ref(gpu)],
                advice="Make one of the whole GPU (`nvidia-smi mig -lgip` lists smaller ones):",
                commands=[f"sudo nvidia-smi mig {smi_selector(gpu)}-cgi 0 -C"],
            )
            if context.host.confined:
                claim.action, claim.commands = "fix-job", []
                claim.advice = "Ask for a MIG instance by its UUID, not for the whole GPU."
            yield claim


@Rule("mig-mode-pending", "warning", reads=("gpu.mig_mode",), action="reset-gpu")
def mig_mode_pending(context: Context) -> Claims:
    """A change of MIG mode is waiting for a reset.

    What was seen: The pending mode differs from the current one.
    Why it matters: After the next reset or reboot, jobs will see other devices.
    What to do: Reset the GPU when it is idle, or withdraw the change.
    When this is wrong: The change may be planned for the next maintenance.
    Sources: nvml.h.
    """
    for gpu in context.gpus:
        mode = got(gpu.mig_mode)
        if mode and mode.current != mode.pending:
            yield Claim(
                f"MIG will be turned {'on' if mode.pending else 'off'} at the next reset.",
                [ref(gpu)],
                advice="When it is next idle:",
                commands=[reset_command(gpu)],
            )
