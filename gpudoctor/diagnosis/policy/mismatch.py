"""The rule about a site's policy, where no other has the shortfall's name."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.policy.expectations import below_floors, other_driver
from gpudoctor.diagnosis.rule import Claims, rule


@rule("policy-mismatch")
def policy_mismatch(context: Context) -> Claims:
    """The node is not as the site's policy expects.

    What was seen: Another version of the driver, or a figure under its floor that is no speed.
    Why it matters: Jobs that span nodes count on their being alike.
    What to do: Bring the node into line, or change the policy.
    When this is wrong: The policy may be that of another kind of node.
    Sources: The policy file.
    """
    yield from other_driver(context)
    yield from below_floors(context, rates=False)
