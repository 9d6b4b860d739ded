from gpudoctor.model.node import Adapter, Rdma, RdmaPort
from tests.support.evidence import paste
from tests.support.rules import judges


def rails(evidence):
    ports = [RdmaPort(1, "ACTIVE", "LinkUp", 400, "InfiniBand") for _ in range(4)]
    evidence.host.rdma = Rdma(
        [Adapter(f"mlx5_{n}", [port], beside_gpu=True) for n, port in enumerate(ports)]
    )
    return ports


@judges("rdma-port-down")
def test_a_rail_is_down(evidence, gpu):
    rails(evidence)[2].state = "DOWN"
    yield
    evidence.host.rdma.adapters[2].default_route = True


@judges("rdma-degraded", "warning")
def test_a_rail_is_slow(evidence, gpu):
    rails(evidence)[2].rate = 200
    yield
    evidence.host.rdma.adapters[2].beside_gpu = False


@judges("rdma-error")
def test_a_failed_transfer_and_a_node_without_infiniband(evidence, gpu):
    paste(evidence, "NCCL WARN NET/IB : Got completion with error 12, opcode 0, len 4096")
    yield
    paste(evidence, "NCCL INFO NET/IB : No device found.")
