"""Starting a Fabric Manager that is not running."""

from gpudoctor.model.readings import got
from gpudoctor.model.report import Finding
from gpudoctor.remediation.holders import FABRIC_MANAGER, runs_the_fabric
from gpudoctor.remediation.plan import Command, Plan, refuse_outside_the_host
from gpudoctor.remediation.repair import Planning, Repair
from gpudoctor.remediation.survey import fabric_manager_version


class StartFabricManager(Repair):
    name, order = "fabric-manager", 50

    def cures(self, cause: Finding) -> bool:
        return cause.id == "fabric-manager-down"

    def plan(self, planning: Planning) -> list[Plan]:
        state, unit = planning.state, planning.state.unit(FABRIC_MANAGER)
        if not unit.installed or unit.active or any(map(runs_the_fabric, state.holders)):
            return []
        plan = Plan(self.name, "Start Fabric Manager", waits_for_fabric=True)
        refuse_outside_the_host(state.report, plan)
        version, driver = fabric_manager_version(), got(state.report.evidence.driver.version)
        if version is None or version != driver:
            plan.refusals.append(
                f"Its version is {version or 'not known'}, and the driver's is {driver}. "
                "Install the one that matches."
            )
        plan.notes.append(
            "It has run since boot, and starting it again can break NVLS until the GPUs are reset."
            if unit.has_run
            else "This interrupts nothing."
        )
        argv = (state.tool("systemctl", plan), "start", "--", FABRIC_MANAGER)
        why = (f"journalctl -b -u {FABRIC_MANAGER}",)
        plan.steps.append(
            Command(f"Start {FABRIC_MANAGER}", argv, recovery="To see why:", recovery_commands=why)
        )
        return [plan]
