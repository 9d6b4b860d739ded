"""The code that runs inside a job, against the real torch for the CPU."""
# ruff: noqa: E501

import os
import subprocess
import textwrap

from gpudoctor.watch.trace import traced_stack, tracing
from tests.support.driving import ROOT

PYTHON = os.environ.get("TORCH_PYTHON", ROOT / "build/torch/bin/python")
START = """\
import gc, sys, threading, time, weakref, torch
from tests.support import cpu_as_gpu
from tests.support.cpu_as_gpu import census, graphs, observe
torch.manual_seed(0), torch.set_num_threads(1)
def network(layers=4):
    return torch.nn.Sequential(*(torch.nn.Linear(64, 64, bias=False) for _ in range(layers)))
def step(model, optimizer):
    optimizer.zero_grad()
    (loss := model(torch.rand(3, 64)).sum()).backward()
    optimizer.step()
    return loss
def copies(sizes):
    return {kind: round(size / (4 * 64 * 64 * 4), 2) for kind, size in sizes["cpu"].items() if size > 9}
"""


def run(body):
    command = [PYTHON, "-W", "ignore", "-c", START + textwrap.dedent(body)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_what_each_optimizer_will_allocate_is_known_beforehand():
    run("""
        optim = torch.optim
        for kind, options in (
            (optim.AdamW, {}), (optim.Adam, {"amsgrad": True}), (optim.NAdam, {}), (optim.SGD, {}),
            (optim.SGD, {"momentum": 0.9}), (optim.RMSprop, {"centered": True}), (optim.Adadelta, {}),
        ):
            optimizer = kind((model := network()).parameters(), lr=0.1, **options)
            foretold = copies(census().needs).get("unallocated")
            step(model, optimizer)
            held = copies(census().held)
            assert held.pop("optimizer", None) == foretold, kind
            assert held == {"weights": 1, "gradients": 1}
            del model, optimizer
            gc.collect()
        class Own(optim.Optimizer): pass
        optimizer = Own(network().parameters(), {})
        assert census().needs["cpu"]["unknown_optimizers"] == 1
    """)


def test_shared_storage_counts_once_and_what_has_none_is_passed_over():
    run("""
        model, flat = network(), torch.ones(4, 64, 64)
        for layer, part in zip(model, flat):
            layer.weight = torch.nn.Parameter(part)
        tied = torch.nn.ModuleList([model, model[0]])
        odd = torch.nn.Linear(99, 99, device="meta"), torch.nn.LazyLinear(99), torch.nn.Module()
        odd[2].register_buffer("sparse", torch.eye(2).to_sparse())
        with torch._subclasses.FakeTensorMode():
            fake = network()
        assert copies(census().held) == {"weights": 1}
    """)


def test_ddps_buckets_with_and_without_the_view_and_a_sharded_optimizer():
    run("""
        from torch.distributed.optim import ZeroRedundancyOptimizer
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        for view, buckets in ((False, {"buckets": 1}), (True, {})):
            model = torch.nn.parallel.DistributedDataParallel(network(), gradient_as_bucket_view=view)
            optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
            assert copies(census().needs) == {"gradients": 1, "unallocated": 2, "workspace": 1, **buckets}
            step(model, optimizer), step(model, optimizer)
            assert copies(census().held) == {"weights": 1, "gradients": 1, "optimizer": 2, **buckets}
            del model, optimizer
            gc.collect()
    """)


def test_kept_graphs_are_told_from_freed_ones_and_from_shared_layers():
    run("""
        gc.disable()
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        def passes():
            return graphs()["passes"]
        kept = [step(model, optimizer) for _ in range(20)] + [model(torch.ones(1, 64))]
        assert passes() <= 1
        kept = model[1:](torch.nn.Sequential(*[model[0]] * 12)(torch.ones(1, 64)))
        assert passes() <= 3
        model.eval()
        with torch.autocast("cpu"):
            kept = sum(model(torch.ones(1, 64)).sum() for _ in range(9))
        assert graphs() == {"passes": 9, "is_evaluating": True, "progress": 1}
        gone = weakref.ref(kept)
        del kept
        assert gone() is None
    """)


def test_a_job_and_its_compiled_form_give_the_same_numbers_when_observed():
    job = """
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        step(model, optimizer)
        compiled = torch.compile(step, backend="aot_eager")
        print([float(one(model, optimizer)) for one in (step, compiled) * 3], torch.rand(1))
        print(torch._dynamo.utils.counters["stats"]["unique_graphs"])
    """
    end = """
        assert not observer.problem and {"backward", "step"} <= {one["moment"] for one in observer.censuses}
    """
    assert run(f"\n        observer = observe(){job}{end}") == run(job)


def test_its_thread_imports_nothing_and_survives_a_busy_job():
    run("""
        before, observer = set(sys.modules), observe()
        while not observer.censuses:
            assert not observer.problem
        assert set(sys.modules) == before and len(threading.enumerate()) == 1
        sys.setswitchinterval(1e-4)
        model, until = network(40), time.monotonic() + 3
        while time.monotonic() < until:
            model.half().float()
        def train():
            optimizer = torch.optim.SGD((model := network(40)).parameters(), lr=0.1)
            for _ in range(12):
                step(model, optimizer)
        threads = [threading.Thread(target=train) for _ in range(2)]
        [one.start() for one in threads], [one.join() for one in threads]
        assert not observer.problem
    """)


def test_a_job_with_an_audit_hook_can_build_tuples_during_a_census():
    """filelock, which comes with torch, can add such a hook. Other threads run while it does."""
    run("""
        sys.addaudithook(lambda *_: None)
        model, counted = network(), []
        def count():
            while len(counted) < 3:
                counted.append(copies(census().held))
        (counter := threading.Thread(target=count)).start()
        while counter.is_alive():
            tuple(number for number in range(10**5))
        assert counted == [{"weights": 1}] * 3
    """)


def test_a_shortage_has_its_line_keeps_no_tensor_and_is_forgotten_after_a_step():
    run("""
        observer, model = observe(), network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        def shortages():
            return [one["shortage"] for one in observer.censuses if "shortage" in one]
        def fail():
            activations = model(torch.ones(1, 64))
            cpu_as_gpu.shortage_observers[0](0, 5, 1 << 40, 7)
            return weakref.ref(activations)
        gc.disable()
        assert fail()() is None
        assert [(one["request"], one["free"], one["progress"]) for one in shortages()] == [(5, 7, 1)]
        step(model, optimizer)
        assert shortages() == []
    """)


def test_it_steps_aside_for_the_jobs_own_history():
    run("""
        observer = observe()
        torch.cuda.memory._record_memory_history()
        time.sleep(1.3), observer.stop()
        assert cpu_as_gpu.recorded[-2:] == [(None, "all"), ("all", "all")]
        assert observer.censuses[-1]["lines"] is None
    """)


def test_without_torchs_hooks_it_says_so_and_the_job_runs():
    run("""
        torch.cuda._lazy_call = lambda call: call()
        observer = cpu_as_gpu.observer.Observer(torch)
        step(model := network(), torch.optim.Adam(model.parameters()))
        assert "_cuda_memoryStats" in observer.problem and not observer.censuses
    """)


def test_a_line_that_holds_the_gil_is_the_one_that_is_sampled(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import os, sys, time, torch\n"
        "from tests.support.cpu_as_gpu import stand_in\n"
        "stand_in(sys.modules['_gpudoctor_tracer.observer'])\n"
        "torch.cuda._queued_calls[-1][0](), time.sleep(2), print(flush=True)\n"
        "while True:\n"
        "    time.sleep(0.01)\n"
        "    sum(range(10**7))\n"
    )
    environment = tracing({"PYTHONPATH": str(ROOT)}, str(tmp_path))
    with subprocess.Popen(
        [PYTHON, script], env=environment, cwd=ROOT, stdout=subprocess.PIPE
    ) as job:
        try:
            job.stdout.readline()
            stacks = [traced_stack(str(tmp_path), job.pid) for _ in range(8)]
        finally:
            job.kill()
    assert [one.frames[0].line for one in stacks].count(7) > 4
