"""Fake system programs for `fix`. Each logs its arguments, and changes the fake machine alone."""

import os

UVM = "/sys/module/nvidia_uvm"
KERNEL = os.uname().release
_SCRIPTS = {
    "rmmod": """
        [ ! -e $SETTINGS/before.rmmod.$1 ] || . $SETTINGS/before.rmmod.$1
        /bin/sed -i "/^$1 /d" $ROOT/proc/modules
        /bin/rm -f $SETTINGS/fail.cuInit $ROOT/sys/module/*/holders/$1
        [ $1 != nvidia ] || /bin/rm -f $ROOT/sys/module/nvidia/version""",
    "modprobe": """
        case $1 in
        --show-depends) exec /bin/cat $SETTINGS/depends.$2 ;;
        --showconfig) /bin/cat $ROOT/etc/modprobe.d/* | /bin/sed s/-/_/; exit ;;
        esac
        [ ! -e $SETTINGS/before.modprobe.$1 ] || . $SETTINGS/before.modprobe.$1
        /bin/grep -q "^$1 " $ROOT/proc/modules || echo "$1 1 0 - Live 0x0" >>$ROOT/proc/modules
        [ $1 = nvidia ] || exit 0
        /bin/sed -n 's/^version: *//p' $SETTINGS/modinfo.nvidia >$ROOT/sys/module/nvidia/version
        /bin/rm -f $SETTINGS/fail.nvmlInitWithFlags""",
    "modinfo": """exec /bin/cat "$SETTINGS/modinfo.${1##*/}" """,
    "systemctl": """
        for unit; do :; done
        wants=$ROOT/etc/systemd/system/systemd-suspend.service.wants
        case $1 in
        show) exec /bin/cat "$SETTINGS/unit.$unit" ;;
        --version) exec /bin/cat "$SETTINGS/systemd_version" ;;
        stop) . "$SETTINGS/unit.$unit"; [ $MainPID = 0 ] || kill $MainPID $Helpers ;;
        start) [ ! -e "$SETTINGS/before.start.$unit" ] || . "$SETTINGS/before.start.$unit" ;;
        disable) shift; for unit; do /bin/rm -f -- $wants/$unit; done ;;
        enable) shift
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
    "dd": """
        set -C; file=$ROOT${1#of=}
        if [ "$2" = oflag=append ]; then /bin/cat >>"$file"; else /bin/cat >"$file"; fi""",
    "rm": 'exec /bin/rm -f "$ROOT$2"',
    "mknod": 'echo "$5 $6 0 0" >"$ROOT$3"',
    "mkdir": 'shift; for folder; do /bin/mkdir -p "$ROOT$folder"; done',
    "chown": "",
    "cp": 'exec /bin/cat "$ROOT$4" >"$ROOT$5"',
    "nvidia-ctk": 'exec /bin/cat $SETTINGS/cdi >"$ROOT${3#--output=}"',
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

    def before(self, command, script):
        """Run that shell text at the start of a command such as "rmmod nvidia"."""
        self.machine.set(**{f"before.{command.replace(' ', '.')}": script})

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

    def unit(self, name, main=0, members=(), transient="no", state="active"):
        facts = f"MainPID={main}\nLoadState=loaded\nActiveState={state}\nTransient={transient}\n"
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
        reads = ("modinfo", "modprobe --show", "systemctl show", "sudo", "ls", "nv-fabric")
        reads += ("systemctl --version",)
        return [command for command in self.commands if not command.startswith(reads)]
