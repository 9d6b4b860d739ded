"""NCCL and torch.distributed."""

from gpudoctor.catalog.messages.entry import Entry, Phrase, near

_FOR_GOOD = r"(?!.{0,200}?,retrying)"  # NCCL also reports each try that it will repeat
_EVERY_LOG = "Another rank may simply have died first, so give this every rank's log:"

MESSAGES = {
    "nccl-shm": Entry(
        (
            "failed to extend /dev/shm",
            "while creating shared memory segment",
            "posix_fallocate failed",
            "while attaching to shared memory segment",
            near("nccl", "unable to allocate shared memory"),
            Phrase("Bus error: nonexistent physical address", r".{0,600}?ncclshm"),
        ),
        fault="shm-too-small",
        advice="Start the container with --shm-size=1g --ulimit memlock=-1, or in Kubernetes mount "
        "an emptyDir with medium: Memory at /dev/shm. On a host, clear out /dev/shm.",
    ),
    "nccl-duplicate": Entry(
        (
            Phrase(
                "Duplicate GPU detected", r"(?::rank(?P<one>\d{1,6})andrank(?P<other>\d{1,6}))?"
            ),
            "Multiple Ranks are using the same GPU",
        )
    ),
    "nccl-usage": Entry(
        (near("nccl", "invalid usage"), "ncclInvalidUsage"),
        suspects="nccl-duplicate-gpu mig-nccl-unsupported",
        command="export NCCL_DEBUG=WARN",
    ),
    "nccl-memlock": Entry(
        (
            Phrase("Call to ibv_reg_", r"(?:mr|dmabufmr)[a-z0-9]{0,6}failed"),
            Phrase("Call to ibv_create_", r"[cq]{1,2}p?failed"),
        ),
        fault="nccl-network",
        summary="NCCL cannot register memory with the network adapter.",
        advice="The limit on locked memory is the usual cause. Lift it in the job's script, or "
        "give the container --ulimit memlock=-1:",
        command="ulimit -l unlimited",
    ),
    "nccl-no-route": Entry(
        (
            "no socket interface found",
            "Socket creation failed",
            "no usable listening interface found",
            "No interface found in the same subnet",
            near("ncclwarn", "Message truncated"),
            near("ncclwarn", "Failed to initialize any NET plugin"),
            near("nccl", "no interface found"),
            Phrase("Net : Connect to", r"[0-9.:a-z]{7,70}failed"),
            near("ncclwarn", "Call to connect"),
            near("ncclwarn", "No route to host"),
            near("ncclwarn", "Network is unreachable"),
            Phrase("socketStartConnect:", _FOR_GOOD),
            Phrase("socketPollConnect", _FOR_GOOD),
            near("ncclwarn", "exceeded error retry count"),
            Phrase("Call to recv from", r".{0,80}?connectiontimedout"),
            "Gloo connectFullMesh failed",
            Phrase("client socket has failed to connect", r".{0,120}?noroutetohost"),
            "The client socket has timed out",
        ),
        fault="nccl-network",
        summary="The ranks cannot reach each other.",
        advice="Open the firewall between the nodes, and set NCCL_SOCKET_IFNAME in the job to an "
        "interface that they share, from these:",
        command="ip -brief address",
    ),
    "nccl-rdma": Entry(
        (
            Phrase("NET/IB : Got completion", r"(?:from|witherror)"),
            Phrase("NET/IB : Got async", r"(?:event:)?(?:porterror|fatal|error)"),
            Phrase("Call to ibv_modify_qp failed", _FOR_GOOD),
            near("ncclwarn", "network IB not found"),
            "Call to ibv_open_device failed",
            Phrase("NET/OFI Request", r".{0,20}completedwitherror"),
        ),
        fault="nccl-network",
        summary="InfiniBand or RoCE traffic between the ranks fails.",
        advice="Check the ports with ibstat, and NCCL_IB_HCA. If the job runs with this set, the "
        "fault is in that network:",
        command="export NCCL_IB_DISABLE=1",
    ),
    "port-taken": Entry(
        (
            Phrase("failed to listen on any local network address", r".{0,240}alreadyinuse"),
            near("tcpstore|initprocessgroup", "Address already in use"),
        ),
        fault="nccl-network",
        summary="The job's rendezvous port is taken, often by an earlier run.",
        advice="End that run, or give torchrun another --master-port, or --standalone.",
        action="fix-job",
    ),
    "nccl-watchdog": Entry(
        (
            Phrase(
                "caught collective operation timeout", r"(?::worknccl\(seqnum=(?P<step>\d{1,12}),)?"
            ),
            "NCCL watchdog got stuck",
            "watchdog got stuck for",
            "Heartbeat monitor timed out",
            Phrase("retrieving ncclUniqueId from", r".{0,200}time(?:d)?out"),
            "Timed out initializing process group",
            "NCCL timeout in communicator initialization",
            "dump signal due to a collective timeout",
            "Timeout at NCCL work",
        ),
    ),
    "rank-late": Entry(
        (
            "failed to pass monitoredBarrier",
            Phrase("Timed out waiting", r"\d+msfor(?:recv|send)operation"),
            "Some NCCL operations have failed or timed out",
        ),
        suspects="nccl-timeout nccl-network",
        advice=_EVERY_LOG,
        command="gpudoctor explain LOG...",
    ),
    "ranks-disagree": Entry(
        ("Detected mismatch between collectives on ranks",),
        fault="nccl-failed",
        summary="The ranks called different collectives.",
        advice="Look for a branch, or a tensor's shape, that differs between ranks. The "
        "message names both calls.",
        action="fix-job",
    ),
    "nccl-peer-gone": Entry(
        (
            "remote process exited or there was a network error",
            "ncclRemoteError",
            *(
                near("ncclwarn", f"Connection {how} peer")
                for how in ("closed by remote", "reset by")
            ),
            near("ncclwarn", "Socket recv failed"),
            "NCCL communicator was aborted",
        ),
        suspects="nccl-network nccl-failed",
        advice=_EVERY_LOG,
        command="gpudoctor explain LOG...",
    ),
    "rendezvous": Entry(
        (
            "DistNetworkError",
            "DistStoreError",
            "RuntimeError: Socket Timeout",
            "RendezvousConnectionError",
            "RendezvousTimeoutError",
        ),
        suspects="nccl-network nccl-timeout",
        advice="A rank that never started looks the same as a blocked port. Launched as the job "
        "is, this names it:",
        command="python -m gpudoctor check --distributed",
    ),
    "nccl-system": Entry(
        (near("nccl", "unhandled system error"), "ncclSystemError"),
        suspects="shm-too-small nccl-network nccl-failed",
        command="export NCCL_DEBUG=WARN",
    ),
    "nccl-cuda": Entry(
        (near("nccl", "unhandled cuda error"), "ncclUnhandledCudaError"),
        suspects="nccl-failed nccl-p2p-broken driver-too-old out-of-memory",
        command="export NCCL_DEBUG=WARN",
    ),
    "nccl-internal": Entry(
        ("ncclInternalError", "ncclInvalidArgument"),
        suspects="nccl-failed nccl-network",
        command="export NCCL_DEBUG=WARN",
    ),
}
