"""Writing a stale CDI file anew."""

import shlex

from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding, Report
from gpudoctor.remediation.plan import Command, Plan, refuse_outside_the_host
from gpudoctor.remediation.repair import Planning, Repair


class RefreshCdi(Repair):
    name, order, only_configures = "refresh-cdi", 85, True
    help = "Write a stale CDI file anew, for containers."
    set_up = "The CDI file fits the driver now. Recreate the containers that use it."

    def offered_for(self, report: Report) -> list[Finding]:
        setup = report.evidence.host.containers
        stale = [file.path for file in setup.stale_cdi] if setup else []
        return [found for found in report.findings if found.subject in stale]

    def plan(self, planning: Planning) -> list[Plan]:
        state, evidence = planning.state, planning.state.report.evidence
        plan = Plan(self.name, "Write the CDI file anew")
        refuse_outside_the_host(state.report, plan)
        stale = evidence.host.containers.stale_cdi if evidence.host.containers else []
        if not (stale or plan.wrong_place):
            return []
        if not evidence.gpus or not all(got(gpu.answered) for gpu in evidence.gpus):
            plan.refusals.append("The driver does not list every GPU, so the file would lack some.")
        plan.notes.append("This interrupts nothing. Changes made by hand stay only in the copy.")
        for path in (file.path for file in stale):
            copy = f"{path}.old"  # engines read only .yaml and .json
            keep = (state.tool("cp", plan), "-p", "--backup=numbered", "--", path, copy)
            write = (state.tool("nvidia-ctk", plan), "cdi", "generate", f"--output={path}")
            undo = f"sudo mv {shlex.quote(copy)} {shlex.quote(path)}"
            plan.steps += [
                Command(f"Keep a copy as {copy}", keep),
                Command(f"Write {path}", write, undo=undo),
            ]
        return [plan]
