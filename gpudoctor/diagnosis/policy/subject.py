"""The policy's own rule, and those of its expectations that could not be judged."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.policy import expectations
from gpudoctor.diagnosis.policy.expectations import comparable, gpus_on_the_node, links_up
from gpudoctor.diagnosis.subject import Gap, Gaps, Subject
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.text.units import list_text


def _gaps(context: Context) -> Gaps:
    policy, request = context.request.policy, context.request
    if policy is None or not context.gpus:
        return
    on_the_bus = max(len(context.cards), got(context.driver.gpu_count) or 0)
    unseen = gpus_on_the_node(context) is None and on_the_bus < (policy.gpus or 0)
    if unseen and request.expect_gpus is None:
        yield Gap("the policy's GPU count", "this job may see only part of the node")
    if policy.driver and got(context.driver.version) is None:
        yield Gap("the policy's driver", "its version is not known")
    for gpu in context.gpus:
        if policy.nvlinks and links_up(gpu) is None:
            why = "MIG turns them off" if gpu.partitioned else "they could not be read"
            yield Gap("the policy's NVLinks", why, target=Target(gpu, gpu))
    for target in context.targets:
        known = {*comparable(context, target), "network_bus_rate"}  # --distributed judges that
        left = [name for name in policy.floors if name not in known]
        if left and request.deep:
            yield Gap(f"the policy's floor for {list_text(left)}", "not measured", target=target)
        elif left:
            yield Gap("the policy's floors", "they take --level full", target=target)


POLICY = Subject("A site's policy", [expectations], gaps=_gaps)
