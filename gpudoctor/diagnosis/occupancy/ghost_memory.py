"""The rule about memory that is held for a process that has exited."""

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.gpu.commands import reset_command
from gpudoctor.diagnosis.occupancy.ghosts import ghost_keepers
from gpudoctor.diagnosis.occupancy.usage import Usage, ghost_patience
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.text.units import GIB, list_text, plural, size_text


@Rule(
    "ghost-memory",
    cleared_by=("memory",),
    reads=("device.memory", "device.clients", "host.holders"),
    caused_by=("gpu-fell-off-bus",),
    action="end-processes",
    consults=("gpu.utilisation",),
)
def ghost_memory(context: Context) -> Claims:
    """GPU memory is held for a process that has exited.

    What was seen: For ten seconds NVML listed a dead PID, or for one second memory that no process
    explains where every process is visible. The driver's reservation, a desktop, a monitor, a live
    job's forked workers and a job in another PID namespace are not ghosts.
    Why it matters: A forked child, often a DataLoader worker, keeps its dead parent's handles and
    so all its memory. nvidia-smi shows the memory, but no process to kill.
    What to do: Run `gpudoctor fix --kill-ghosts`. With no holder to be found, reset the GPU.
    When this is wrong: Workers may still leave by themselves. A check whose timeout is too short to
    wait for that calls it only likely.
    Sources: Measured on driver 580.
    """
    for target, usage in context.usages.items():
        if usage.dead or (usage.unowned and not target.gpu.use_is_pasted):
            yield _ghost_claim(context, target, usage)
        elif target.gpu.use_is_pasted and (usage.unowned or _is_unlisted(target, usage)):
            yield _pasted_ghost(context, target, usage)


def _is_unlisted(target: Target, usage: Usage) -> bool:
    clients = got(target.device.clients)
    sized = clients is not None and all(client.memory is not None for client in clients)
    return sized and usage.unexplained > GIB


def _unlisted_holders(context: Context) -> list[str]:
    listed = {client.pid for one in context.targets for client in got(one.device.clients) or []}
    return [
        holder.label
        for holder in context.host.all_holders
        if holder.pid not in listed and holder.pins_uvm and not holder.name.startswith("nvidia-")
    ]


def is_pasted_ghost(context: Context, target: Target, usage: Usage) -> bool:
    """fuser shows holders that nvidia-smi does not, and nothing is running."""
    load = got(target.gpu.utilisation)
    still = not (usage.jobs or load)
    return (
        target.gpu.use_is_pasted
        and still
        and _is_unlisted(target, usage)
        and bool(_unlisted_holders(context))
    )


def _pasted_ghost(context: Context, target: Target, usage: Usage) -> Claim:
    """The process box does not account for the memory, but it may not show every process."""
    holders = _unlisted_holders(context)
    claim = Claim(
        f"{size_text(usage.unexplained)} is in use, but no listed process owns it.",
        [ref(target)],
        advice="In a container, live jobs are unlisted too. On the host, this ends only ghosts:",
        commands=["gpudoctor fix --kill-ghosts"],
        severity="info",
        confidence="possible",
    )
    if holders:
        claim.seen.append(f"{list_text(holders)} may hold it.")
    if usage.unowned or is_pasted_ghost(context, target, usage):
        claim.severity, claim.confidence = "error", "likely"
    return claim


def _summary(usage: Usage, stuck: bool) -> str:
    amount = size_text(usage.ghost_bytes) if usage.ghost_bytes else "Memory"
    if not usage.dead:
        return f"{amount} is in use, but no process owns it."
    fate = "have exited" if len(usage.dead) > 1 else "has exited"
    pids = f"{plural('PID', len(usage.dead))} {list_text(client.pid for client in usage.dead)}"
    return f"{amount} is still held for {pids}, which {'cannot finish exiting' if stuck else fate}."


def _ghost_claim(context: Context, target: Target, usage: Usage) -> Claim:
    stuck = any(client.state == "exiting" for client in usage.dead)
    certain, doubtful = ghost_keepers(context.evidence, target)
    has_stayed = target.device.watched >= ghost_patience(context.evidence, target, usage)
    shown = bool(certain or usage.dead) and not stuck
    claim = Claim(
        _summary(usage, stuck),
        [ref(target)],
        commands=["gpudoctor fix --kill-ghosts"],
        facts={"bytes": usage.ghost_bytes},
        confidence="confirmed" if shown and has_stayed else "likely",
    )
    node, scan = f"/dev/nvidia{target.gpu.minor}", got(context.host.holders)
    if certain:
        claim.seen.append(f"{list_text(h.label for h in certain)} inherited its handles to {node}.")
    if doubtful:
        claim.seen.append(
            f"{list_text(h.label for h in doubtful)} may hold it, or serve a live job."
        )
    if certain or target.gpu.use_is_pasted:
        return claim
    if doubtful:
        claim.advice = "See whose they are before you end them:"
        claim.commands = [f"ps -fp {','.join(str(holder.pid) for holder in doubtful)}"]
    elif stuck:
        claim.action, claim.commands = "reboot", []
        claim.advice = "Signals will not help. If it is still there in a minute, reboot."
    elif not context.host.root and not (scan and scan.complete):
        claim.seen.append("Other users' processes could not be searched for its holder.")
        claim.commands = ['sudo "$(command -v gpudoctor)" fix --kill-ghosts']
    else:
        unsearched = "" if scan and scan.complete else ", though not all could be searched"
        claim.seen.append(f"No process was found that holds it{unsearched}.")
        claim.action, claim.commands = "reset-gpu", [reset_command(target.gpu)]
    return claim
