"""Kernels, DKMS trees and container set-ups for the fake machine."""

import os

RUNNING, NEWER = os.uname().release, "99.1.0-2-generic"
DKMS_MODULE = "updates/dkms/nvidia.ko.zst"
TREE = "/var/lib/dkms/nvidia/550.54.14"
# Other drivers in every kernel, whose names look like NVIDIA's.
_OTHERS = (
    "kernel/drivers/video/fbdev/nvidia/nvidiafb.ko: kernel/drivers/video/vgastate.ko\n"
    "kernel/drivers/usb/typec/altmodes/typec_nvidia.ko:\n"
)


def distribution(machine, name, like=""):
    machine.write("/etc/os-release", f'NAME="Some Linux"\nID={name}\nID_LIKE="{like}"\n')


def kernel(machine, release, module=None, headers=False):
    machine.write(f"/boot/vmlinuz-{release}")
    machine.write(
        f"/lib/modules/{release}/modules.dep", _OTHERS + (f"{module}:\n" if module else "")
    )
    if headers:
        machine.write(f"/lib/modules/{release}/build/include/config")


def dkms(machine, failed_for=None, log=""):
    machine.write(f"{TREE}/source/dkms.conf")
    if failed_for:
        heading = (
            f"DKMS (dkms-3.2.1) make.log for nvidia/550.54.14 for kernel {failed_for} (x86_64)"
        )
        machine.write(f"{TREE}/build/make.log", f"{heading}\nMon Mar  2 10:00:00 UTC 2026\n{log}\n")


def cdi_text(library, uvm_major):
    return f"""\
---
cdiVersion: 0.7.0
kind: nvidia.com/gpu
devices:
    - name: "0"
      containerEdits:
        deviceNodes:
            - path: /dev/nvidia0
              major: 195
              fileMode: 438
containerEdits:
    deviceNodes:
        - path: /dev/nvidia-modeset
          major: 195
          minor: 254
        - major: {uvm_major}
          path: /dev/nvidia-uvm
        - path: /dev/nvidiactl
    mounts:
        - containerPath: /only/in/the/container.so
          hostPath: {library}
          options:
            - ro
        # - hostPath: /taken/out/by/hand.so
"""
