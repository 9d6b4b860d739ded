import pytest

from tests.support.tools import KERNEL

slow = pytest.mark.slow

SERVICES = ["nvidia-suspend.service", "nvidia-resume.service", "nvidia-hibernate.service"]
THEN_HIBERNATE = "nvidia-suspend-then-hibernate.service"
FILE = "etc/modprobe.d/gpudoctor-sleep.conf"


def test_plain_fix_resets_only_the_faulty_gpu(machine, tools):
    machine.gpus(2)
    machine.job(sees="0")
    machine.set(1, ecc_uncorrected=3)
    run = machine.run("fix", "--yes")
    assert (run.code, tools.changes) == (0, [f"nvidia-smi --gpu-reset -i {machine.uuid(1)}"])


@slow
@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"display": 1}, "drives a display"), ({"capability": 70, "nvlinks": 6}, "reset together")],
)
def test_a_reset_has_preconditions(machine, tools, settings, reason):
    machine.set(**settings)
    run = machine.run("fix", "--reset-gpu", machine.uuid(0), "--yes")
    assert (run.code, tools.changes) == (1, [])
    assert reason in run.text


@slow
@pytest.mark.parametrize(("repair", "code"), [("--reset-gpu=0", 0), ("--reset-uvm", 1)])
def test_fabric_manager_is_never_stopped(machine, tools, repair, code):
    machine.card(9, driver="nvidia-nvswitch", kind="0x068000")
    machine.set(capability=80)
    manager = machine.job(no_context=True, name="nv-fabricmanager")
    tools.unit("nvidia-fabricmanager.service", manager.pid, [manager.pid])
    run = machine.run("fix", repair, "--yes", "--stop-holders")
    assert (run.code, manager.process.poll()) == (code, None), run.text
    assert not any("systemctl" in command for command in tools.changes)


def test_a_gpu_with_a_job_is_not_reset_whatever_the_flags(machine, tools):
    job = machine.job()
    run = machine.run("fix", "--reset-gpu", "0", "--yes", "--stop", job.pid)
    assert (run.code, tools.changes, job.process.poll()) == (1, [], None)


@slow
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


@slow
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


@slow
def test_after_a_failure_the_undo_covers_only_what_was_done(machine, tools, services):
    tools.replace("dd", "echo 'Read-only file system' >&2; exit 1")
    run = machine.run("fix", "--survive-sleep", "--yes")
    assert run.code == 1
    assert "To undo it: sudo systemctl disable" in run.text
    assert "sudo rm" not in run.out


@slow
def test_suspend_then_hibernate_is_enabled_or_warned_of(machine, tools, services):
    warning = "no service for hybrid sleep or suspend-then-hibernate"
    assert warning in machine.run("fix", "--survive-sleep", "--dry-run").text.replace("# ", "")
    tools.unit(THEN_HIBERNATE)
    run = machine.run("fix", "--survive-sleep", "--yes")
    assert (run.code, tools.changes[0].split()[2:]) == (0, [*SERVICES, THEN_HIBERNATE])
    assert warning not in run.text


@slow
def test_it_is_added_where_the_rest_is_in_force(machine, tools, services):
    machine.run("fix", "--survive-sleep", "--yes")
    machine.write("/proc/driver/nvidia/params", "PreserveVideoMemoryAllocations: 1\n")
    tools.unit(THEN_HIBERNATE)
    assert machine.run("fix", "--survive-sleep", "--yes").code == 0
    assert tools.changes[2] == f"systemctl enable {THEN_HIBERNATE}"
    assert machine.run("fix", "--undo", "--yes").code == 0
    assert tools.changes[4:] == [
        f"systemctl disable {' '.join(SERVICES)} {THEN_HIBERNATE}",
        f"rm -f /{FILE}",
    ]


def test_undo_leaves_what_others_set_up(machine, tools, services):
    machine.write(f"/etc/systemd/system/systemd-suspend.service.wants/{SERVICES[0]}")
    machine.run("fix", "--survive-sleep", "--yes")
    ours = (machine.root / FILE).read_text()
    machine.write(FILE, f"{ours}options nvidia NVreg_EnableMSI=0\n")
    assert (machine.run("fix", "--undo", "--yes").code, len(tools.changes)) == (1, 2)
    machine.write(FILE, ours)
    assert machine.run("fix", "--undo", "--yes").code == 0
    assert tools.changes[2] == f"systemctl disable {' '.join(SERVICES[1:])}"
    machine.write(FILE, "# mine\n")
    run = machine.run("fix", "--undo", "--yes")
    assert (run.code, len(tools.changes)) == (0, 4) and "is not gpudoctor's" in run.text


@slow
def test_undo_knows_the_file_of_the_first_release(machine, tools):
    header = "# Written by `gpudoctor fix --survive-sleep`. Delete this file to undo it."
    machine.write(FILE, f"{header}\noptions nvidia NVreg_PreserveVideoMemoryAllocations=1\n")
    assert (machine.run("fix", "--undo", "--yes").code, tools.changes) == (0, [f"rm -f /{FILE}"])


@slow
@pytest.mark.parametrize(
    ("builder", "lister", "image", "listing", "words"),
    [
        (
            "update-initramfs",
            "lsinitramfs",
            f"initrd.img-{KERNEL}",
            "echo a/nvidia-current.ko",
            "is in your initramfs. Rebuild it with `sudo update-initramfs -u`.",
        ),
        ("dracut", "lsinitrd", f"initramfs-{KERNEL}.img", "exit 1", "(`sudo lsinitrd /boot/"),
        ("mkinitcpio", "lsinitcpio", "initramfs-linux.img", "echo a/i2c-nvidia-gpu.ko", None),
    ],
    ids=["in it", "unreadable", "not in it"],
)
def test_the_initramfs_is_looked_into(
    machine, tools, services, builder, lister, image, listing, words
):
    machine.write("/sys/power/state", "mem")
    machine.write(f"/boot/{image}")
    tools.replace(builder, "")
    tools.replace(lister, listing)
    said = machine.run("fix", "--survive-sleep", "--yes").text
    assert words in said if words else "your initramfs" not in said


@slow
@pytest.mark.parametrize(("states", "take_out"), [("freeze mem disk", True), ("freeze mem", False)])
def test_afterwards_the_step_is_a_reboot_that_loses_no_hibernated_session(
    machine, tools, services, states, take_out
):
    machine.write("/sys/power/state", states)
    machine.set(seconds_asleep=60)
    fix = machine.run("fix", "--survive-sleep", "--yes")
    found = machine.check("--level", "passive").finding("sleep-unsafe")
    assert (found["action"], found["commands"]) == ("reboot", [])
    assert ["Take the module out" in text for text in (fix.text, found["advice"])] == [take_out] * 2


@slow
def test_a_failed_resume_is_not_sent_back_to_survive_sleep(machine):
    log = (
        "NVRM: GPU 0000:41:00.0: PreserveVideoMemoryAllocations module parameter is set. System "
        "Power Management attempted without driver procfs suspend interface.\n"
        "nvidia 0000:41:00.0: PM: pci_pm_freeze(): nv_pmops_freeze [nvidia] returns -5\n"
        "PM: hibernation: resume failed (-5)\n"
    )
    said = machine.explain(log).says("sleep-unsafe")
    assert "out of the initramfs" in said and "--survive-sleep" not in said


@pytest.mark.parametrize("listing", ["echo a/nvidia.ko.zst", "exit 1"], ids=["in it", "unreadable"])
def test_what_would_lose_a_hibernated_session_is_refused(machine, tools, services, listing):
    machine.write("/sys/power/state", "freeze mem disk")
    machine.write(f"/boot/initramfs-{KERNEL}.img")
    tools.replace("dracut", "")
    tools.replace("lsinitrd", listing)
    run = machine.run("fix", "--survive-sleep", "--yes")
    assert (run.code, tools.changes) == (1, []) and "mask hibernate.target" in run.text
    machine.link("/etc/systemd/system/hibernate.target", "/dev/null")
    assert machine.run("fix", "--survive-sleep", "--yes").code == 0


@slow
def test_from_systemd_256_the_session_is_not_frozen(machine, tools, services):
    machine.set(systemd_version="systemd 257 (257.7-1)")
    choice = "[Service]\nEnvironment=SYSTEMD_SLEEP_FREEZE_USER_SESSIONS=false\n"
    machine.write("/usr/lib/systemd/system/systemd-hibernate.service.d/10-nvidia.conf", choice)
    assert machine.run("fix", "--survive-sleep", "--yes").code == 0
    ours = sorted(machine.root.glob("etc/systemd/system/*.service.d/*.conf"))
    assert [file.parent.name.removesuffix(".service.d") for file in ours] == [
        "systemd-hybrid-sleep",
        "systemd-suspend-then-hibernate",
        "systemd-suspend",
    ]
    assert all(file.read_text().endswith(choice) for file in ours)
    assert machine.run("fix", "--undo", "--yes").code == 0
    assert not any(file.exists() for file in ours)
