"""What `make run` does: check this machine, and without a GPU show a recording as well."""

import sys
from pathlib import Path

from gpudoctor.api.check import check
from gpudoctor.cli.output import emit, wants_colour
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.report.formats.table import render_table
from gpudoctor.report.load import parse_report
from gpudoctor.text.terminal import wrap


def main() -> int:
    report = check()
    emit(render_table(report, wants_colour()))
    if not any(finding.id in ("no-gpu", "container-no-gpu") for finding in report.findings):
        return report.exit_code
    saved = (Path(__file__).parents[1] / "tests/fixtures/report-v1-ghost-tested.json").read_text()
    recording = diagnose(parse_report(saved))
    label = (
        "This machine has no GPU. What follows is a RECORDING, not this machine: the diagnosis of "
        f"a report saved on {recording.time[:10]} from a real {recording.gpus[0].name}, after a "
        "job was killed and its forked worker lived on."
    )
    emit("\n".join(["", "=" * 80, *wrap(label), "=" * 80, "", ""]))
    emit(render_table(recording, wants_colour()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
