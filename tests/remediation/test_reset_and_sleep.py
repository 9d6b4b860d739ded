import pytest

pytestmark = pytest.mark.slow
SERVICES = ["nvidia-suspend.service", "nvidia-resume.service", "nvidia-hibernate.service"]
FILE = "etc/modprobe.d/gpudoctor-sleep.conf"


def test_plain_fix_resets_only_the_faulty_gpu(machine, tools):
    machine.gpus(2)
    machine.job(gpu=0)
    machine.set(1, ecc_uncorrected=3)
    run = machine.run("fix", "--yes")
    assert (run.code, tools.changes) == (0, [f"nvidia-smi --gpu-reset -i {machine.uuid(1)}"])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"display": 1}, "drives a display"), ({"capability": 70, "nvlinks": 6}, "reset together")],
)
def test_a_reset_has_preconditions(machine, tools, settings, reason):
    machine.set(**settings)
    run = machine.run("fix", "--reset-gpu", machine.uuid(0), "--yes")
    assert (run.code, tools.changes) == (1, [])
    assert reason in run.text


def test_a_gpu_with_a_job_is_not_reset_whatever_the_flags(machine, tools):
    job = machine.job()
    run = machine.run("fix", "--reset-gpu", "0", "--yes", "--stop", job.pid)
    assert (run.code, tools.changes, job.process.poll()) == (1, [], None)


@pytest.mark.parametrize("options", [["--reset-gpu", "5"], ["--stop", "all"]])
def test_wrong_usage(machine, tools, options):
    run = machine.run("fix", "--yes", *options)
    assert (run.code, run.err.count("\n"), tools.changes) == (2, 1, [])


@pytest.fixture
def services(tools):
    for name in SERVICES:
        tools.unit(name)


def test_services_come_before_the_option_and_a_second_run_changes_nothing(machine, tools, services):
    tools.module(
        "nvidia", "nvidia-current", depends="install modprobe -i nvidia-current $CMDLINE_OPTS\n"
    )
    run = machine.run("fix", "--survive-sleep", "--yes")
    assert run.code == 0
    assert [command.split()[:2] for command in tools.changes] == [
        ["systemctl", "enable"],
        ["dd", f"of=/{FILE}"],
    ]
    assert (machine.root / FILE).read_text().splitlines()[1:] == [
        "options nvidia-current NVreg_PreserveVideoMemoryAllocations=1",
        "options nvidia-current NVreg_TemporaryFilePath=/var/tmp",
    ]
    assert f"To undo it: sudo rm /{FILE} sudo systemctl disable {' '.join(SERVICES)}" in run.text
    again = machine.run("fix", "--survive-sleep", "--yes")
    assert (again.code, len(tools.changes)) == (0, 2)


def test_the_open_module_from_r595_needs_notifiers_and_no_services(machine, tools):
    machine.set(driver="595.45.04")
    machine.write("/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module")
    machine.write(
        "/proc/driver/nvidia/params",
        "PreserveVideoMemoryAllocations: 2\nUseKernelSuspendNotifiers: 0\n",
    )
    machine.write("/etc/modprobe.d/mine.conf", "options nvidia NVreg_TemporaryFilePath=/big\n")
    assert machine.run("fix", "--survive-sleep", "--yes").code == 0
    assert len(tools.changes) == 1
    assert (machine.root / FILE).read_text().splitlines()[1:] == [
        "options nvidia NVreg_UseKernelSuspendNotifiers=1"
    ]


def test_never_the_preserve_option_alone(machine, tools):
    run = machine.run("fix", "--survive-sleep", "--yes")
    assert (run.code, tools.changes) == (1, [])
    assert "makes suspend fail" in run.text


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (FILE, "# mine\n"),
        ("etc/modprobe.d/mine.conf", "options nvidia NVreg_PreserveVideoMemoryAllocations=0\n"),
    ],
)
def test_nobodys_file_or_choice_is_overwritten(machine, tools, services, path, text):
    machine.write(path, text)
    run = machine.run("fix", "--survive-sleep", "--yes")
    assert (run.code, tools.changes, (machine.root / path).read_text()) == (1, [], text)


def test_after_a_failure_the_undo_covers_only_what_was_done(machine, tools, services):
    tools.replace("dd", "echo 'Read-only file system' >&2; exit 1")
    run = machine.run("fix", "--survive-sleep", "--yes")
    assert run.code == 1
    assert "To undo it: sudo systemctl disable" in run.text
    assert "sudo rm" not in run.out
