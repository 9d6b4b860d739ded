import signal
import time

import pytest

from tests.support.driving import GIB, MIB

# Loaded by the torch worker's interpreter. It changes one value in one result of one function.
SPOILER = """
import os, sys
if "torch" in sys.orig_argv[4:]:
    import torch
    real, calls = torch.{function}, []
    def spoiled(*arguments, **options):
        result = real(*arguments, **options)
        calls.append(1)
        if len(calls) == {call}:
            {change}
        return result
    torch.{function} = spoiled
"""


def test_full_passes_five_times_out_of_five(gpu):
    for _ in range(5):
        run = gpu.check("--level", "full", "--strict")
        assert (run.code, run.faults) == (0, {})
        checks = run.gpu()["checks"]
        assert {checks[name] for name in ("march", "host-copy", "torch", "tensor")} == {"passed"}


def test_a_byte_spoiled_during_march(gpu, sabotage):
    spoiled = sabotage(kernel="flip", offset=3 * GIB + 7)
    run = gpu.check("--level", "full")
    assert (run.faults, run.gpu()["checks"]["march"]) == ({"memory-corruption": "error"}, "failed")
    assert f"address {spoiled.read_text()} " in run.says("memory-corruption")


def test_a_byte_spoiled_in_a_host_copy(gpu, sabotage):
    sabotage(download=64 * MIB)
    run = gpu.check("--level", "full")
    assert (run.faults, run.gpu()["checks"]["host-copy"]) == (
        {"memory-corruption": "error"},
        "failed",
    )


@pytest.mark.parametrize(
    ("function", "call", "change", "level", "words"),
    [
        ("arange", 1, "result[3] = 9", "full", "small tensor operation"),
        ("matmul", 1, "result[77, 5] += 8", "full", "off its reference in 1 element."),
        ("matmul", 9, "result.view(torch.int16)[77, 5] ^= 1", "full", "1 of "),
        ("matmul", 900, "result.view(torch.int16)[77, 5] ^= 1", "stress", "1 of "),
    ],
)
def test_a_wrong_value_from_torch(gpu, tmp_path, function, call, change, level, words):
    (tmp_path / "sitecustomize.py").write_text(
        SPOILER.format(function=function, call=call, change=change)
    )
    gpu.env["PYTHONPATH"] += f":{tmp_path}"
    run = gpu.check("--level", level)
    assert run.faults == {"compute-mismatch": "error"}
    assert words in run.says("compute-mismatch")
    assert run.gpu()["figures"].get("stress_seconds", 0) < 30


def test_stress_keeps_verified_load_on(gpu):
    run = gpu.check("--level", "stress", "--duration", "9s")
    assert (run.code, run.faults, run.gpu()["checks"]["stress"]) == (0, {}, "passed")
    assert run.gpu()["figures"]["stress_seconds"] >= 9


def test_ctrl_c_stops_stress_with_a_report(gpu):
    process = gpu.start("check", "--level", "stress", "--format", "json")
    assert "Stress test" in process.stderr.readline()
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    run = gpu.finish(process)
    assert (run.code, run.faults) == (3, {})
    assert "interrupted" in run.gaps["stress test"]
    assert gpu.check("--level", "passive").report["evidence"]["gpus"][0]["clients"] == []
