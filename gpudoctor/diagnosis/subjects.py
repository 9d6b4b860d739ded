"""The subjects. Findings of equal weight are shown in this order."""

from gpudoctor.diagnosis.driver.subject import DRIVER
from gpudoctor.diagnosis.gpu.subject import GPU
from gpudoctor.diagnosis.history.subject import HISTORY
from gpudoctor.diagnosis.jobs.subject import JOBS
from gpudoctor.diagnosis.mig.subject import MIG
from gpudoctor.diagnosis.nccl.subject import NCCL
from gpudoctor.diagnosis.node.subject import NODE
from gpudoctor.diagnosis.occupancy.subject import OCCUPANCY
from gpudoctor.diagnosis.policy.subject import POLICY
from gpudoctor.diagnosis.rdma.subject import RDMA
from gpudoctor.diagnosis.software.subject import SOFTWARE

SUBJECTS = (DRIVER, GPU, HISTORY, NODE, OCCUPANCY, MIG, JOBS, RDMA, NCCL, SOFTWARE, POLICY)
RULES = {rule.id: rule for subject in SUBJECTS for rule in subject.rules}
