"""A job for torchrun. Each rank makes its first context in another way, and says what it held."""

import os
import sys
import time

import pynvml
import torch
import torch.distributed


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, _):
        return torch.ones(4, device="cuda").cpu()  # worker


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo")
    if rank == 0:
        torch.load(sys.argv[1])  # load
    else:
        torch.ones(4).pin_memory()  # pin
        list(torch.utils.data.DataLoader(Noise(), num_workers=1, multiprocessing_context="spawn"))
    time.sleep(0.6)
    held = torch.empty((rank + 1) << 30, dtype=torch.uint8, device="cuda")
    torch.distributed.barrier()
    time.sleep(1)
    pynvml.nvmlInit()
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    (own,) = (one.usedGpuMemory for one in listed if one.pid == os.getpid())
    os.write(1, b"%d %d\n" % (os.getpid(), own))
