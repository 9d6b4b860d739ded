"""NCCL and torch.distributed."""

from gpudoctor.catalog.messages.entry import NCCL_WARNINGS, Decider, Entry, Phrase, near

_FOR_GOOD = r"(?!.{0,200}?,retrying)"  # NCCL also reports each try that it will repeat
_EVERY_LOG = Decider(
    "gpudoctor explain LOG...",
    "Another rank may simply have died first, so give this every rank's log:",
)

MESSAGES = {
    "nccl-shm": Entry(
        "failed to extend /dev/shm",
        "while creating shared memory segment",
        "posix_fallocate failed",
        "while attaching to shared memory segment",
        near(
            "nccl",
            "unable to allocate shared memory",
            example="NCCL WARN unable to allocate shared memory",
        ),
        Phrase(
            "Bus error: nonexistent physical address",
            r".{0,600}?ncclshm",
            example="Bus error: nonexistent physical address\n 3 0x6b0c4 ncclShmOpen()",
        ),
        fault="shm-too-small",
    ),
    "nccl-duplicate": Entry(
        Phrase(
            "Duplicate GPU detected",
            r"(?::rank(?P<one>\d{1,6})andrank(?P<other>\d{1,6}))?",
            example="Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1a000",
        ),
        "Multiple Ranks are using the same GPU",
    ),
    "nccl-usage": Entry(
        near("nccl", "invalid usage", example="NCCL error in: a.cpp:9, invalid usage"),
        "ncclInvalidUsage",
        suspects=("nccl-duplicate-gpu", "mig-nccl-unsupported"),
        decided_by=NCCL_WARNINGS,
    ),
    "nccl-memlock": Entry(
        Phrase(
            "Call to ibv_reg_",
            r"(?:mr|dmabufmr)[a-z0-9]{0,6}failed",
            example="Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
        ),
        Phrase("Call to ibv_create_", r"[cq]{1,2}p?failed", example="Call to ibv_create_qp failed"),
        "Please set max locked memory (ulimit -l)",
        fault="nccl-network",
        meaning="The job cannot register memory with the network adapter.",
    ),
    "nccl-no-route": Entry(
        "no socket interface found",
        "Socket creation failed",
        "no usable listening interface found",
        "No interface found in the same subnet",
        near(
            "ncclwarn",
            "Message truncated",
            example="NCCL WARN Message truncated : received 1024 bytes instead of 256",
        ),
        near(
            "ncclwarn",
            "Failed to initialize any NET plugin",
            example="NCCL WARN Failed to initialize any NET plugin",
        ),
        near("nccl", "no interface found", example="NCCL WARN NET/Socket : no interface found"),
        Phrase(
            "Net : Connect to",
            r"[0-9.:a-z]{7,70}failed",
            example="Net : Connect to 10.1.1.2<4401> failed : Connection refused",
        ),
        near(
            r"ncclwarn|socket\.h:\d+warn",
            "Call to connect",
            example="NCCL WARN Call to connect returned Connection refused",
        ),
        near("ncclwarn", "No route to host", example="NCCL WARN connect failed : No route to host"),
        near(
            "ncclwarn",
            "Network is unreachable",
            example="NCCL WARN connect failed : Network is unreachable",
        ),
        Phrase(
            "socketStartConnect:",
            _FOR_GOOD,
            example="socketStartConnect: Connect to 10.1.1.2<4401> failed",
        ),
        Phrase(
            "socketPollConnect",
            _FOR_GOOD,
            example="socketPollConnect: connect returned Connection refused",
        ),
        near(
            "ncclwarn",
            "exceeded error retry count",
            example="NCCL WARN connect returned Connection refused, exceeded error retry "
            "count (35)",
        ),
        Phrase(
            "NCCL WARN Connect to",
            r"[0-9.:a-z]{7,70}failed",
            example="NCCL WARN Connect to 10.1.1.2<4401> failed : Connection timed out",
        ),
        Phrase(
            "Call to recv from",
            r".{0,80}?connectiontimedout",
            example="Call to recv from 10.1.1.2<4401> failed : Connection timed out",
        ),
        "Gloo connectFullMesh failed",
        Phrase(
            "client socket has failed to connect",
            r".{0,120}?noroutetohost",
            example="The client socket has failed to connect to [n1]:29500 (errno: 113 - No "
            "route to host).",
        ),
        "The client socket has timed out",
        fault="nccl-network",
        meaning="The ranks cannot reach each other.",
    ),
    "nccl-retrying": Entry(
        "Call to connect returned Connection refused, retrying",
        fault="nccl-network",
        meaning="NCCL keeps trying to connect to another rank.",
        unless=("nccl-no-route",),
        is_a_symptom=True,
        weight="survivable",
    ),
    "nccl-rdma": Entry(
        Phrase(
            "NET/IB : Got completion",
            r"(?:from|witherror)",
            example="NET/IB : Got completion from peer 10.1.1.2<4401> with error 12",
        ),
        near("net/ib", "Got CQE with error", example="NET/IB: test: Got CQE with error"),
        near("net/ib", "async fatal event", example="NET/IB : mlx5_0:1 async fatal event on QP"),
        "communicator encountered a fatal error",
        Phrase(
            "Call to ibv_modify_qp failed",
            _FOR_GOOD,
            example="Call to ibv_modify_qp failed with error Invalid argument",
        ),
        Phrase(
            "NET/OFI Request",
            r".{0,20}completedwitherror",
            example="NET/OFI Request 0x7f3c1a2b4c00 completed with error. RC: 5.",
        ),
        Phrase(
            "<warn> err:",
            r"(?!125,)\d{1,4},message:",  # 125 is a request that was cancelled
            after=r"efa:cq:.{0,80}",
            example="libfabric:7:9::efa:cq:efa_cq_handle_error():90<warn> err: 5, message: x",
        ),
        "Transport retry count exceeded on",
        "Failed to modify QP to RT",
        fault="rdma-error",
    ),
    "rdma-event": Entry(
        *(
            Phrase(
                f"async {event}",
                r":(?:porterror|localcatastrophic|[a-z]{0,30}error)",
                r"net/ib:[a-z0-9:]{0,24}got(?:nonfatal)?",
                example=f"NET/IB : mlx5_0:1 Got async {event} : port error",
            )
            for event in ("event", "error event")
        ),
        fault="rdma-error",
        weight="survivable",
    ),
    "no-rdma": Entry(
        near("ncclwarn", "network IB not found", example="NCCL WARN Error: network IB not found."),
        fault="nccl-network",
        meaning="NCCL was told to use InfiniBand, and finds none.",
    ),
    "adapter-skipped": Entry(
        "Call to ibv_open_device failed",
        fault="nccl-network",
        meaning="NCCL could not open a network adapter.",
        weight="survivable",
    ),
    "port-taken": Entry(
        Phrase(
            "failed to listen on any local network address",
            r".{0,240}alreadyinuse",
            example="failed to listen on any local network address. port: 29500, message: "
            "address already in use",
        ),
        near(
            "alreadyinuse",
            "failed to listen on any local network address",
            example="(errno: 98 - Address already in use).\n"
            "The server socket has failed to listen on any local network address.",
        ),
        near(
            "tcpstore|initprocessgroup",
            "Address already in use",
            example="store = TCPStore(host, port)\nRuntimeError: Address already in use",
        ),
        fault="nccl-network",
        meaning="The job's rendezvous port is taken, often by an earlier run.",
    ),
    "nccl-watchdog": Entry(
        Phrase(
            "caught collective operation timeout",
            r"(?::worknccl\(seqnum=(?P<step>\d{1,12}),)?",
            example="Watchdog caught collective operation timeout: WorkNCCL(SeqNum=812, "
            "OpType=ALLREDUCE)",
        ),
        "watchdog got stuck for",
        "Heartbeat monitor timed out",
        Phrase(
            "retrieving ncclUniqueId from",
            r".{0,200}time(?:d)?out",
            example="retrieving ncclUniqueId from [0] via c10d key-value store, but got "
            "error: Socket Timeout",
        ),
        "Timed out initializing process group",
        "NCCL timeout in communicator initialization",
        "dump signal due to a collective timeout",
        "Timeout at NCCL work",
        fault="nccl-timeout",
    ),
    "rank-late": Entry(
        "failed to pass monitoredBarrier",
        Phrase(
            "Timed out waiting",
            r"\d+msfor(?:recv|send)operation",
            example="Timed out waiting 1800000ms for recv operation to complete",
        ),
        "Some NCCL operations have failed or timed out",
        suspects=("nccl-timeout", "nccl-network"),
        decided_by=_EVERY_LOG,
    ),
    "ranks-disagree": Entry(
        "DDP expects same model across all ranks",
        "appears not to match sizes of the same param in process 0",
        "Detected mismatch between collectives",
        "collective mismatch error, local size",
        "Forward order differs across ranks",
        "disagreement between rank0 and rank",
        "op.preamble.length <= op.nbytes",
        "Cannot apply desired operation due to shape mismatches",
        fault="collective-mismatch",
    ),
    "worker-died": Entry(
        Phrase(
            "Worker proc",
            r"[a-z=]{0,16}(?P<rank>\d{1,4})diedunexpectedly",
            example="Worker proc VllmWorker-1 died unexpectedly, shutting down executor.",
        ),
        "A worker died or was killed while executing a task",
        "The actor is dead because its worker process has died",
        fault="rank-died",
    ),
    "failed-early": Entry(fault="rank-died", weight="job"),  # from the watchdog's times
    "nccl-peer-gone": Entry(
        "remote process exited or there was a network error",
        "ncclRemoteError",
        *(
            near(
                "ncclwarn",
                f"Connection {how} peer",
                example=f"NCCL WARN Connection {how} peer n2<4401>",
            )
            for how in ("closed by remote", "reset by")
        ),
        near(
            "ncclwarn",
            "Socket recv failed",
            example="NCCL WARN Socket recv failed while polling for opId=0x7f3c",
        ),
        "NCCL communicator was aborted",
        *(
            near("gloo/transport", words, example=f"Error: [gloo/transport/pair.cc:5] {words}")
            for words in ("Connection closed by peer", "Connection reset by peer")
        ),
        "failed to recv, got 0 bytes",
        "flag on TCPStore, (maybe TCPStore server has shut down too early)",
        suspects=("rank-died", "nccl-network", "nccl-failed"),
        decided_by=_EVERY_LOG,
    ),
    "rendezvous": Entry(
        "DistNetworkError",
        "DistStoreError",
        "RuntimeError: Socket Timeout",
        "RendezvousConnectionError",
        "RendezvousTimeoutError",
        suspects=("nccl-network", "nccl-timeout"),
        decided_by=Decider(
            "python -m gpudoctor check --distributed",
            "A rank that never started looks the same as a blocked port. Launched as the job "
            "is, this names it:",
        ),
    ),
    "nccl-system": Entry(
        near(
            "nccl",
            "unhandled system error",
            example="NCCL error in: a.cpp:9, unhandled system error",
        ),
        "ncclSystemError",
        suspects=("shm-too-small", "nccl-network", "nccl-failed"),
        decided_by=NCCL_WARNINGS,
    ),
    "nccl-cuda": Entry(
        near(
            "nccl", "unhandled cuda error", example="NCCL error in: a.cpp:9, unhandled cuda error"
        ),
        "ncclUnhandledCudaError",
        suspects=("nccl-failed", "nccl-p2p-broken", "driver-too-old", "out-of-memory"),
        decided_by=NCCL_WARNINGS,
    ),
    "nccl-internal": Entry(
        "ncclInternalError",
        "ncclInvalidArgument",
        suspects=("nccl-failed", "nccl-network"),
        decided_by=NCCL_WARNINGS,
    ),
}
