"""What the tracer must leave alone, and `monitor()`."""

import json
import subprocess
import sys
import textwrap

import pytest

from tests.support.driving import MIB

MODEL = """\
import torch
model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, bias=False) for _ in range(8))).cuda()
optimizer = torch.optim.Adam(model.parameters(), capturable=True)
batch = torch.ones(4096, 2048, device="cuda")
def step():
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
"""
WEIGHTS = 128 * MIB


def traced(gpu, tmp_path, body):
    (script := tmp_path / "job.py").write_text(MODEL + textwrap.dedent(body))
    options = ("--trace", f"--report=json:{tmp_path}/report", f"--plot={tmp_path}/plot.png")
    run = gpu.run_quoting("watch", *options, "--", sys.executable, script)
    run.report = json.loads((tmp_path / "report").read_text())
    print(run.err[-2500:])
    return run, run.report["watch"]["processes"][0]


def test_a_job_keeps_its_own_history(gpu, tmp_path):
    run, use = traced(
        gpu,
        tmp_path,
        """
        import time
        torch.cuda.memory._record_memory_history(stacks="python")
        for _ in range(30):
            step(), time.sleep(0.05)
        events = [one["action"] for one in torch.cuda.memory._snapshot()["device_traces"][0]]
        assert events.count("alloc") > 30 * 8 and events.count("snapshot") <= 1
    """,
    )
    assert run.code == 0 and use["memory"]["weights"] == WEIGHTS
    assert "its own memory history" in run.gaps["what fills its memory"]


def test_a_caught_error_keeps_no_tensor_and_a_cuda_graph_is_captured(gpu, tmp_path):
    run, use = traced(
        gpu,
        tmp_path,
        """
        import gc, time
        gc.disable()
        def fail():
            kept = model(batch)
            torch.empty(1 << 40, device="cuda")
        step()
        before = torch.cuda.memory_allocated()
        try:
            fail()
        except torch.cuda.OutOfMemoryError:
            pass
        assert torch.cuda.memory_allocated() == before
        with torch.cuda.stream(side := torch.cuda.Stream()):
            step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
            step(), time.sleep(0.5)
        graph.replay(), torch.cuda.synchronize()
    """,
    )
    assert (run.code, run.faults, use["ran_out"]) == (0, {}, False)
    assert "what fills its memory" not in run.gaps


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("with torch.no_grad(): kept = [model(batch) for _ in range(999)]", "kept-tensors"),
        ("losses = [model(batch).sum() for _ in range(999)]", "kept-graphs"),
        (
            "torch.nn.BatchNorm1d(1 << 28).cuda()",
            "fixed-costs",
        ),
    ],
)
def test_other_ways_to_run_out(gpu, tmp_path, body, cause):
    limit = "torch.cuda.set_per_process_memory_fraction((4 << 30) / torch.cuda.mem_get_info()[1])"
    run, _ = traced(gpu, tmp_path, f"{limit}\n{body}")
    assert run.finding("out-of-memory")["facts"]["cause"] == cause


def test_monitor_gives_the_split(gpu):
    program = MODEL + textwrap.dedent("""
        import gpudoctor
        with gpudoctor.monitor() as use:
            step(), step()
        (own,) = (one for one in use.processes if one.in_job)
        print(own.memory.weights, own.memory.gradients, own.lines[0].line)
        assert not torch._C._cuda_isHistoryEnabled()
    """)
    said = subprocess.check_output([sys.executable, "-c", program], env=gpu.env, text=True)
    assert list(map(int, said.split())) == [WEIGHTS, WEIGHTS, 7]
