import shlex

import click
import pytest

import gpudoctor
from gpudoctor.cli.group import group
from gpudoctor.cli.help import EXAMPLES, GROUPS
from tests.support.driving import ROOT

slow = pytest.mark.slow


@pytest.mark.parametrize("name", list(filter(None, EXAMPLES)))
def test_each_help_ends_with_examples_that_parse(name):
    command = group.get_command(context := click.Context(group), name)
    assert command.get_help(context).endswith(f"gpudoctor {EXAMPLES[name][-1]}")
    assert 2 <= len(EXAMPLES[name]) <= 3
    for example in EXAMPLES[name]:
        command.make_context(name, shlex.split(example.partition(">")[0])[1:])


def test_the_help_groups_every_command_and_cuts_no_line():
    text = " ".join(group.get_help(context := click.Context(group)).split())
    assert sorted(group.list_commands(context)) == sorted(filter(None, EXAMPLES))
    for heading, names in GROUPS.items():
        summaries = (group.get_command(context, name).help.partition(".")[0] for name in names)
        rows = (f"{name} {summary}." for name, summary in zip(names, summaries, strict=True))
        assert f"{heading}: {' '.join(rows)}" in text


@slow
@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("", 2, "Start with `gpudoctor check`."),
        ("chekc", 2, "did you mean check?"),
        ("faults oom", 0, "out-of-memory (error)"),
        ("faults 79", 0, "gpu-fell-off-bus (error)"),
        ("faults 'Xid 48'", 0, "ecc-uncorrectable (error)"),
        ("faults ghost", 0, "ghost-memory (error)"),
        ("faults nccl", 2, "could be any of"),
        ("hook slurm", 2, "slurmd runs this"),
    ],
)
def test_a_first_try_leads_somewhere(machine, arguments, code, words):
    run = machine.run(*shlex.split(arguments))
    assert words in run.text and run.code in (code, 0 if not arguments else code)


@slow
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("faults ghost", "plain,ghost-memory"),
        ("explain x", "file,x"),
        ("check --policy x", "file,x"),
    ],
)
def test_completion_knows_fault_ids_and_files(machine, typed, offered):
    words = {"COMP_WORDS": f"gpudoctor {typed}", "COMP_CWORD": str(len(typed.split()))}
    machine.env |= {"_GPUDOCTOR_COMPLETE": "bash_complete", **words}
    assert machine.run().out == f"{offered}\n"


@slow
def test_run_and_watch_take_gpu(machine):
    machine.gpus(3)
    machine.set(0, ecc_uncorrected=1)
    show = ("--", "/bin/sh", "-c", "echo $CUDA_VISIBLE_DEVICES")
    assert machine.run("run", "--gpu", "1-2", *show).out == "1,2\n"
    assert machine.run("run", "--gpu", "0,2", "--count", 1, *show).out == "2\n"
    watched = machine.run("watch", "--gpu", 2, "--duration", "0.3s", "--format", "json")
    assert [gpu["index"] for gpu in watched.report["watch"]["gpus"]] == [2]
    refused = machine.run("watch", "--gpu", 7, *show)
    assert (refused.code, refused.out) == (125, "")


def test_a_report_prints_as_its_table():
    report = gpudoctor.explain((ROOT / "tests/fixtures/report-v1-ghost-memory.json").read_text())
    assert "\nERROR  ghost-memory  GPU 0" in str(report) and "\x1b" not in str(report)
    shown = []
    report._repr_pretty_(type("Printer", (), {"text": shown.append}), False)
    assert shown == [str(report)]
