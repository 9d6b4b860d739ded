"""Every rule, by fault id. Findings of equal weight are shown in this order."""

from importlib import import_module

from gpudoctor.diagnosis.rule import Rule

_TOPICS = """driver.installation driver.libraries driver.permissions driver.missing_gpu driver.uvm
driver.hangs gpu.memory_errors gpu.wear gpu.arithmetic gpu.nvlink gpu.pcie gpu.thermal
gpu.performance gpu.xids history.repeats node.host_hardware occupancy.occupied occupancy.abandoned
occupancy.oom occupancy.imbalance mig.instances jobs.ranks jobs.host_memory rdma.adapters
nccl.layout nccl.transport software.extensions software.toolkit software.torch software.compilers
software.containers software.frameworks jobs.job_failure policy.mismatch jobs.schedulers"""

RULES = {
    value.id: value
    for topic in _TOPICS.split()
    for value in vars(import_module(f"gpudoctor.diagnosis.{topic}")).values()
    if isinstance(value, Rule)
}
