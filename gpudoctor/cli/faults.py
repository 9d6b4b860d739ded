"""gpudoctor faults"""

import click

from gpudoctor.cli.output import emit
from gpudoctor.diagnosis.rules import RULES
from gpudoctor.options.request import known_fault
from gpudoctor.text.terminal import wrap


@click.command("faults")
@click.argument("fault", metavar="[ID]", required=False)
def command(fault: str | None) -> None:
    """List the fault ids, or explain one."""
    if fault is None:
        width = max(map(len, RULES))
        lines = [
            line
            for rule in RULES.values()
            for line in wrap(rule.title, f"{rule.id:{width}}  {rule.severity:7}  ")
        ]
    else:
        rule = RULES[known_fault(fault)]
        lines = [f"{rule.id} ({rule.severity})", *wrap(rule.title)]
        for heading, body in rule.sections.items():
            lines += ["", heading, *wrap(body, "  ")]
    emit("\n".join(lines) + "\n")
