import json
import re

import pytest

import gpudoctor
from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.report.redaction import Redactor
from tests.support.evidence import healthy, hold, weights
from tests.support.rules import all_cases


@pytest.mark.parametrize(
    "text",
    [
        "driver 580.95.05, VBIOS 96.00.89.00.01, at 0000:1a:00.0 and 12:30:45",
        "libcublas.so.12.4.5.8, nvidia-cudnn-cu12==9.1.0.70, c10::Error, 127.0.0.1",
        "needs root or the adm group",
    ],
)
def test_what_names_nobody_stays(text):
    assert Redactor(b"key", "root").text(text) == text


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("to 192.168.4.17<40211> failed", "192.168"),
        ("the server at [2001:db8::8a2e:370]:29500.", "db8"),
        ("link/ether 0c:42:a1:9f:00:1b brd", "9f:00"),
        ("  host      : dgx-07.lab.example.org", "dgx-07"),
        ("srun: error: cn0412: task 3: Killed", "cn0412"),
        ("Connection closed by remote peer hgx-b9.cluster<51002>", "hgx-b9"),
        ("bo@ws-3:~/run$ nvidia-smi", "bo@"),
        ("PID 7 (python, user ubuntu) in /scratch/ubuntu_run", "ubuntu"),
        ("/home/nvidia/env", "/nvidia/"),
    ],
)
def test_each_way_to_give_a_name_away(text, secret):
    assert secret not in Redactor(b"key", "root").text(text)


def test_a_name_has_one_alias_and_another_key_gives_another():
    evidence = healthy()
    evidence.hostname = "node1.example.org"
    hold(evidence.gpus[0], 7, 9000, user="alice")
    evidence.gpus[0].clients[0].name = "/opt/alice/node1/node10"
    report = Redactor(b"key", "root").report(diagnose(evidence))
    client = report.evidence.gpus[0].clients[0]
    assert re.fullmatch(rf"/opt/{client.user}/{report.host}/name-\w+", client.name)
    assert Redactor(b"other", "root").report(diagnose(evidence)).host != report.host
    assert evidence.hostname == "node1.example.org"


@pytest.mark.parametrize("name", ["nvidia", "gpu", "ok"])
def test_a_redacted_report_is_judged_as_before(name):
    for _, _, arrange in all_cases():
        evidence = healthy(2)
        next(arrange(evidence, evidence.gpus[0]))
        evidence.hostname = name
        redacted = Redactor(b"key", name).report(report := diagnose(evidence))
        assert weights(gpudoctor.explain(json.dumps(redacted.to_dict()))) == weights(report)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("RuntimeError: CUDA error: out of memory on gpu17.research.acme-corp.com", "gpu17 acme"),
        ("RuntimeError: timed out connecting to (train-head.example.com, 29500).", "train-head"),
        ("RuntimeError: failed to connect to [ip-10-0-3-77.ec2.internal]:29500", "3-77"),
        ("srun: error: dgx[041-042]: tasks 0-15: Killed", "dgx 041"),
        ("srun: error: Node failure on node5", "node5"),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/scratch/max/run7'", "max run7"),
        ("ValueError: Zoë Quillfeather's job on hestia is over its quota", "Zo Quill hestia"),
    ],
)
def test_a_name_in_no_known_place_is_dropped_too(text, names):
    report = Redactor(b"key", "root").report(gpudoctor.explain(text))
    quoted = json.dumps([report.to_dict()["findings"], report.to_dict()["evidence"]["text"]])
    assert report.findings and not [name for name in names.split() if name in quoted]


def test_the_message_its_figures_and_base_names_stay():
    known = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB. GPU 0 has"
    text = Redactor(b"key", "root").text(f'File "/scratch/max/zork/fit_zork.py", line 12 {known}')
    assert re.fullmatch(rf'File "/scratch/name-\w+/name-\w+/fit_zork.py", line 12 {known}', text)


def test_gpudoctors_own_words_all_stay():
    for _, _, arrange in all_cases():
        evidence = healthy(2)
        next(arrange(evidence, evidence.gpus[0]))
        for found in Redactor(b"key", "root").report(diagnose(evidence)).findings:
            assert "[...]" not in " ".join([found.advice, *found.commands]), found.id
