"""Prints its seconds a step, and the share of a core that its watcher used meanwhile.

With the argument "launches", the model is so small that the step is bound by launching kernels.
"""

import os
import statistics
import sys
import time

import psutil
import torch


def watcher_seconds():
    parent = psutil.Process(os.getppid())
    tree = [one for one in (parent, *parent.children()) if one.pid != os.getpid()]
    return sum(sum(one.cpu_times()[:2]) for one in tree)


if sys.argv[1:] == ["launches"]:
    layer = torch.nn.TransformerEncoderLayer(256, 4, 512, batch_first=True)
    model, shape = torch.nn.TransformerEncoder(layer, 12).cuda(), (1, 64, 256)
else:
    layers = (one for _ in range(8) for one in (torch.nn.Linear(4096, 4096), torch.nn.ReLU()))
    model, shape = torch.nn.Sequential(*layers).cuda(), (512, 4096)
optimiser, batch = torch.optim.Adam(model.parameters()), torch.randn(shape, device="cuda")


def stretch():
    began = time.perf_counter()
    for _ in range(25):
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        optimiser.step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / 25


warm = time.perf_counter() + 2
while time.perf_counter() < warm:
    stretch()
began, used = time.perf_counter(), watcher_seconds()
steps = []
while time.perf_counter() < began + 5:
    steps.append(stretch())
print(statistics.mean(steps), (watcher_seconds() - used) / (time.perf_counter() - began))
