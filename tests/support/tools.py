"""Fake system programs for `fix`. Each logs its arguments, and changes the fake machine alone."""

import os

UVM = "/sys/module/nvidia_uvm"
KERNEL = os.uname().release
_SCRIPTS = {
    "rmmod": """
        echo 'nvidia 1 0 - Live 0x0' >$ROOT/proc/modules
        /bin/rm -f $SETTINGS/fail.cuInit""",
    "modprobe": """
        case $1 in
        --show-depends) exec /bin/cat $SETTINGS/depends.$2 ;;
        --showconfig) /bin/cat $ROOT/etc/modprobe.d/* | /bin/sed s/-/_/; exit ;;
        esac
        printf 'nvidia_uvm 1 0 - Live 0x0\\nnvidia 1 1 - Live 0x0\\n' >$ROOT/proc/modules""",
    "modinfo": """exec /bin/cat "$SETTINGS/modinfo.${1##*/}" """,
    "systemctl": """
        for unit; do :; done
        case $1 in
        show) exec /bin/cat "$SETTINGS/unit.$unit" ;;
        stop) . "$SETTINGS/unit.$unit"; kill $MainPID $Helpers ;;
        enable) shift
            wants=$ROOT/etc/systemd/system/systemd-suspend.service.wants
            /bin/mkdir -p $wants; for unit; do : >$wants/$unit; done ;;
        esac""",
    "nvidia-smi": "/bin/rm -f $SETTINGS/*.ecc_uncorrected",
    "sudo": """
        case "$*" in
        '-n -v') [ ! -e $SETTINGS/sudoers ]; exit ;;
        '-n -ll') exec /bin/cat $SETTINGS/sudoers ;;
        '-n -l -- '*) [ ! -e "$SETTINGS/forbid.${4##*/}" ]; exit ;;
        esac
        shift 2; exec "$@" """,
    "dd": 'set -C; /bin/cat >"$ROOT${1#of=}"',
    "rm": 'exec /bin/rm -f "$ROOT$2"',
    "mknod": 'echo "$5 $6 0 0" >"$ROOT$3"',
    "chown": "",
}


class Tools:
    def __init__(self, machine):
        self.machine = machine
        for name, script in _SCRIPTS.items():
            self.replace(name, script)
        machine.node("nvidia-uvm-tools", 239, 1)
        machine.write(f"{UVM}/refcnt", "0\n")
        machine.write("/etc/modprobe.d/other.conf", "blacklist nouveau\n")
        self.module("nvidia_uvm", "nvidia-uvm")
        self.module("nvidia", "nvidia")

    def replace(self, name, script):
        start = f"""unset LD_PRELOAD; ROOT=$FAKE_MACHINE/root SETTINGS=$FAKE_MACHINE/settings
            echo "{name} $*" >>$FAKE_MACHINE/commands"""
        self.machine.program(name, f"{start}\n{script}")

    def module(self, name, file, depends=None, version="580.95.05", kernel=KERNEL):
        path = f"/lib/modules/{KERNEL}/updates/{file}.ko"
        info = f"filename:   {path}\nversion:   {version}\nvermagic:   {kernel} SMP mod_unload\n"
        self.machine.set(
            **{
                f"depends.{name}": depends or f"insmod {path} \n",
                f"modinfo.{file}.ko": info,
                f"modinfo.{file}": info,
            }
        )

    def unit(self, name, main=0, members=(), transient="no"):
        facts = f"MainPID={main}\nLoadState=loaded\nActiveState=active\nTransient={transient}\n"
        self.machine.set(**{f"unit.{name}": f"{facts}Helpers='{' '.join(map(str, members))}'\n"})
        for pid in members:
            self.machine.write(f"/proc/{pid}/cgroup", f"0::/system.slice/{name}\n")

    @property
    def commands(self):
        log = self.machine.folder / "commands"
        return log.read_text().splitlines() if log.exists() else []

    @property
    def changes(self):
        """The commands that were run, less those that only read."""
        reads = ("modinfo", "modprobe --show", "systemctl show", "sudo")
        return [command for command in self.commands if not command.startswith(reads)]
