"""DDP on a network too small to keep a large GPU busy. It knows nothing of sharing one.

Arguments: the backend, the steps to time, and a file for the weights. Prints samples a second.
"""

import os
import sys
import time
from datetime import timedelta

import torch
from torch import distributed, nn

backend, timed_steps, saved = sys.argv[1], int(sys.argv[2]), sys.argv[3]
BATCH, WIDTH, LENGTH, DEPTH, WARM_UP = 32, 128, 256, 24, 10


class Residual(nn.Sequential):
    """Without the shortcuts, training is chaotic, and rounding alone sets two runs far apart."""

    def forward(self, inputs):
        return inputs.add(super().forward(inputs), alpha=0.1)


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
distributed.init_process_group(backend, timeout=timedelta(seconds=25))
rank, ranks = distributed.get_rank(), distributed.get_world_size()
torch.backends.cudnn.deterministic = True
torch.manual_seed(0)
network = nn.Sequential()
for _ in range(DEPTH):
    convolution = nn.Conv1d(WIDTH, WIDTH, 5, padding="same")
    network.append(Residual(convolution, nn.BatchNorm1d(WIDTH), nn.GELU()))
before = nn.utils.parameters_to_vector(network.parameters()).detach()
model = nn.parallel.DistributedDataParallel(network.cuda(), broadcast_buffers=False)
# Adam would blow the rounding of a gradient near zero up to a whole step.
optimizer = torch.optim.SGD(model.parameters(), lr=1e-2, momentum=0.9)
torch.manual_seed(1 + rank)
samples, labels = torch.randn(2, BATCH, WIDTH, LENGTH, device="cuda")

for step in range(WARM_UP + timed_steps):
    if step == WARM_UP:
        torch.cuda.synchronize()
        began = time.perf_counter()
    optimizer.zero_grad()
    nn.functional.mse_loss(model(samples), labels).backward()
    optimizer.step()
torch.cuda.synchronize()
seconds = time.perf_counter() - began

if rank == 0:
    after = nn.utils.parameters_to_vector(network.parameters()).detach().cpu()
    torch.save({"before": before, "after": after}, saved)
    print(timed_steps * BATCH * ranks / seconds, flush=True)
distributed.destroy_process_group()
