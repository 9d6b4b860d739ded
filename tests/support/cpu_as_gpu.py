"""Lets the tracer's observer run on torch for the CPU, by standing in for CUDA's allocator.

The allocator's figures here are made up. The modules, optimizers, hooks and graphs are torch's own.
"""

import itertools
import sys
from collections import defaultdict

import torch

# As in a job, whose Python may be too old for the rest of gpudoctor.
sys.path.append("gpudoctor/watch")
from tracer import activations, observer
from tracer.census import Census, find_owners

_levels = itertools.count(1 << 30, 1 << 27)  # it always grows, so every hook wants a census
shortage_observers, recorded = [], []


def census():
    return Census(torch, find_owners(torch), with_gradients=True)


def graphs():
    return activations.graphs(torch, census())


def _stats(_):
    level = dict.fromkeys(("current", "peak", "allocated"), next(_levels))
    return defaultdict(lambda: {"all": level})


def _snapshot():
    profiler = torch._C._profiler  # the same code names the frames of a real snapshot
    (frames,) = profiler.symbolize_tracebacks([profiler.gather_traceback(True, False, False)])
    return {"segments": [{"device": 0, "address": 0, "blocks": [{"size": 1, "frames": frames}]}]}


def stand_in(module):
    torch._C._cuda_memoryStats, torch._C._cuda_getDeviceCount = _stats, lambda: 1
    torch._C._cuda_attach_out_of_memory_observer = shortage_observers.append
    torch._C._cuda_isHistoryEnabled = lambda: False
    torch.cuda.is_available = torch.cuda._is_compiled = lambda: False
    torch._C._cuda_record_memory_history = lambda *settings: recorded.append(settings[:2])
    torch.cuda.memory._snapshot = _snapshot
    module.uuid_of = str


def observe():
    stand_in(observer)
    torch.cuda._lazy_call = lambda call: call()
    observer._TICK, observer._REST = 0.001, 3
    return observer.Observer(torch)
