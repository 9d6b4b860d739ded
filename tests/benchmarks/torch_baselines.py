"""What torch does by itself: `barrier`, or `rates` for pinned copies and unchecked products."""

import json
import sys
import tempfile
import time

import torch
import torch.distributed


def barrier():
    with tempfile.TemporaryDirectory() as folder:
        torch.distributed.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
        torch.distributed.barrier(device_ids=[0])
        torch.distributed.destroy_process_group()


def per_second(work, seconds):
    work()
    torch.cuda.synchronize()
    began, done = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        for _ in range(20):
            work()
        torch.cuda.synchronize()
        done += 20
    return done / (time.perf_counter() - began)


def rates():
    from gpudoctor.probes.torch.tensor_cores import Products

    size = 128 << 20
    host = torch.randint(255, (size,), dtype=torch.uint8).pin_memory()
    device = host.cuda()
    found = {
        "to_device_rate": size * per_second(lambda: device.copy_(host, non_blocking=True), 0.3),
        "from_device_rate": size * per_second(lambda: host.copy_(device, non_blocking=True), 0.3),
    }
    load = Products(0, small=False)
    load.run(1)  # until the power cap has settled the clock
    pairs = [
        (
            load.run(1).rate,
            per_second(lambda: torch.matmul(load.left, load.right, out=load.product), 1),
        )
        for _ in range(3)
    ]
    checked, unchecked = (sum(column) / len(pairs) for column in zip(*pairs, strict=True))
    print(json.dumps(found | {"checked": checked, "unchecked": unchecked * 2 * load.size**3}))


{"barrier": barrier, "rates": rates}[sys.argv[1]]()
