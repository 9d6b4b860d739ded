"""Real Slurm and sshd in private namespaces, with a fake machine for each node. It needs root."""

import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from shutil import which

from tests.support.driving import ROOT, clean_environment, wait_until
from tests.support.machine import Machine

PROGRAMS = ("unshare", "nsenter", "ip", "munged", "slurmctld", "slurmd", "srun", "sshd", "ssh")
FAKE_VARIABLES = ("FAKE_MACHINE", "LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH", "GPUDOCTOR_STATE")


class Bed:
    """Only loopback exists in it, and every process in it ends when it does."""

    def __init__(self, folder):
        self.folder = folder
        self.env = clean_environment() | {"SLURM_CONF": str(folder / "slurm.conf")}
        # Without an address beside 127.0.0.1, getaddrinfo finds no IPv4 at all.
        setup = "mount -t tmpfs none /run; ip link set lo up; ip addr add 127.0.1.2/8 dev lo"
        spaces = ["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self._holder = subprocess.Popen(
            ["unshare", *spaces, "sh", "-ec", f"{setup}; echo; read _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "cannot make namespaces"
        pid = self._holder.pid
        first = Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()
        self.prefix = ["nsenter", "--target", first, "--net", "--mount", "--pid", f"--wd={ROOT}"]
        self._daemons = []
        self.nodes = {}

    def close(self):
        self._holder.communicate()
        for daemon in self._daemons:
            daemon.wait()

    def run(self, *command, check=True):
        done = subprocess.run(
            [*self.prefix, *map(str, command)],
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip()

    def daemon(self, *command):
        with open(self.folder / "daemons.log", "a") as log:
            arguments = [*self.prefix, *map(str, command)]
            self._daemons.append(subprocess.Popen(arguments, env=self.env, stdout=log, stderr=log))

    def node(self, name):
        machine = self.nodes[name] = Machine(self.folder / name)
        machine.gpus(2)
        exports = (f"export {key}={shlex.quote(machine.env[key])}\n" for key in FAKE_VARIABLES)
        (machine.folder / "environment").write_text("".join(exports))
        return machine

    def on_its_node(self, name, node, command):
        """A program that runs `command` on the fake machine that the shell word `node` names."""
        program = self.folder / name
        program.write_text(
            f"#!/bin/sh\n. {self.folder}/{node}/environment\n"
            f'export SLURM_CONF={self.folder}/slurm.conf\nexec {sys.executable} {command} "$@"\n'
        )
        program.chmod(0o755)
        return program

    def start_sshd(self, addresses):
        """`addresses` maps host names to loopback addresses. Returns the options for ssh."""
        folder = self.folder
        for key in ("host", "user"):
            self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        server = f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\n"
        (folder / "sshd_config").write_text(f"{server}UsePAM no\nPidFile none\nMaxStartups 200\n")
        (folder / "known").write_text(f"* {(folder / 'host.pub').read_text()}")
        client = [f"Host {name}\n HostName {address}" for name, address in addresses.items()]
        client.append(
            f"Host dead*\n HostName 127.0.0.1\n Port 9\nHost *\n IdentityFile {folder}/user"
        )
        client.append(f" IdentityAgent none\n UserKnownHostsFile {folder}/known\n")
        client.append(" KexAlgorithms curve25519-sha256\n")
        (folder / "ssh_config").write_text("\n".join(client))
        self.run("mkdir", "-p", "/run/sshd")
        self.daemon(which("sshd"), "-D", "-e", "-f", folder / "sshd_config")
        options = f"-F {folder}/ssh_config"
        wait_until(
            lambda: self.run("ssh", *options.split(), "127.0.0.1", "echo", "up", check=False)
        )
        return options

    def start_slurm(self, **settings):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        # munged wants its socket in a folder that all may enter.
        (key := folder / "munge.key").write_bytes(os.urandom(128))
        key.chmod(0o600)
        files = [f"--{kind}-file=/run/munge.{kind}" for kind in ("pid", "seed")]
        self.daemon("munged", "-F", "-f", f"--key-file={key}", "--socket=/run/munge", *files)
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmUser": "root",
            "AuthInfo": "socket=/run/munge",
            "StateSaveLocation": "/run/slurm-state",
            "SlurmdSpoolDir": "/run/slurm-%n",
            "SlurmdPidFile": "/run/%n.pid",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "SelectType": "select/cons_tres",
            "SlurmdParameters": "config_overrides",
            "GresTypes": "gpu",
            **settings,
        }
        lines = [f"{name}={value}" for name, value in settings.items()]
        for port, name in enumerate(self.nodes, 17001):
            place = f"NodeHostname={host} NodeAddr=127.0.0.1 Port={port}"
            lines.append(f"NodeName={name} {place} CPUs=2 Gres=gpu:2")
        lines.append("PartitionName=all Nodes=ALL Default=YES State=UP")
        (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        (folder / "gres.conf").write_text("Name=gpu File=/run/gpu[0-1]\n")
        self.run("sh", "-c", "mknod /run/gpu0 c 1 3; mknod /run/gpu1 c 1 5")
        wait_until(lambda: self.run("sh", "-c", "ls /run/munge", check=False))
        self.daemon("slurmctld", "-D")
        for name in self.nodes:
            self.daemon("slurmd", "-D", "-N", name)
        idle = ("sinfo", "-h", "-t", "idle", "-o", "%D")
        wait_until(lambda: self.run(*idle, check=False) == str(len(self.nodes)), 60)
