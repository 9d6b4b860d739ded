"""gpudoctor faults"""

import re

import click

from gpudoctor.catalog.xids import UNLISTED, XIDS
from gpudoctor.cli.options import fault_ids
from gpudoctor.cli.output import emit
from gpudoctor.diagnosis.subjects import RULES
from gpudoctor.model.errors import UsageError
from gpudoctor.settings.request import known_fault
from gpudoctor.text.terminal import wrap
from gpudoctor.text.units import list_text

_SHORT_NAMES = {
    "oom": "out-of-memory",
    "999": "uvm-bad-state",
    "mismatch": "driver-library-mismatch",
}


@click.command("faults")
@click.argument("fault", metavar="[ID]", required=False, shell_complete=fault_ids)
def command(fault: str | None) -> None:
    """List the fault ids, or explain one. An Xid's number, or a word such as oom, finds it too."""
    if fault is None:
        width = max(map(len, RULES))
        lines = [
            line
            for rule in RULES.values()
            for line in wrap(rule.title, f"{rule.id:{width}}  {rule.severity:7}  ")
        ]
    else:
        lines, found = _look_up(fault)
        rule = RULES[found]
        lines += [f"{rule.id} ({rule.severity})", *wrap(rule.title)]
        for heading, body in rule.sections.items():
            lines += ["", heading, *wrap(body, "  ")]
    emit("\n".join(lines) + "\n")


def _look_up(text: str) -> tuple[list[str], str]:
    """The lines to print before the fault's page, and the fault's id."""
    word = re.sub(r"[\s_]+", "-", text.strip().lower())
    if word in RULES or word in _SHORT_NAMES:
        return [], _SHORT_NAMES.get(word, word)
    if number := re.fullmatch(r"(?:xid-?)?([0-9]{1,3})", word):
        xid = XIDS.get(int(number[1]), UNLISTED)
        return [*wrap(f"Xid {int(number[1])}: {xid.meaning}."), ""], xid.fault
    alike = [fault for fault in RULES if f"-{word}" in f"-{fault}"] if word else []
    if len(alike) > 1:
        raise UsageError(f"{text!r} could be any of {list_text(alike, len(alike))}")
    return [], alike[0] if alike else known_fault(text)
