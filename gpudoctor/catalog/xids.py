"""What each Xid means and how much it weighs, after the actions in NVIDIA's Xid catalogue."""

from typing import NamedTuple

from gpudoctor.catalog.weights import SERIOUS, Weight


class Xid(NamedTuple):
    meaning: str
    weight: Weight
    fault: str = "xid-error"

    @property
    def is_serious(self) -> bool:
        return self.weight in SERIOUS


_ECC, _LINK, _APP = "ecc-uncorrectable", "nvlink-error", "app-gpu-fault"
_GROUPS: dict[tuple[int, ...], Xid] = {
    (8,): Xid("a channel stopped making progress", "glitch"),
    (11, 25, 69): Xid("the GPU was sent commands that it cannot run", "glitch"),
    (13,): Xid("a kernel raised an exception", "application", _APP),
    (31,): Xid("a kernel used an unmapped address", "application", _APP),
    (32, 80): Xid("commands were damaged on their way to the GPU", "glitch"),
    (37, 38): Xid("the firmware reported an error", "note"),
    (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)): Xid(
        "a copy engine failed", "glitch"
    ),
    (43,): Xid("a process was stopped after its own fault", "application", _APP),
    (44,): Xid("a context switch failed", "note"),
    (45,): Xid("a channel was cleaned up after a kill or another Xid", "silent"),
    (46, 158): Xid("the GPU stopped answering in time", "reset"),
    (48, 171, 172): Xid("ECC found an error that it could not correct", "reset", _ECC),
    (54,): Xid("a power cable is not delivering", "inspect"),
    (60, 68, 83, 84, 88, 89, 96, 97, 98): Xid("a video engine failed", "glitch"),
    (62,): Xid("the power management controller halted", "reset"),
    (63,): Xid("a memory row or page was set aside", "wear", "row-remap-pending"),
    (64,): Xid("a bad memory row or page could not be set aside", "inspect", "row-remap-failed"),
    (66, 67): Xid("the driver made an illegal access", "note"),
    (74,): Xid("an NVLink failed", "reset", _LINK),
    (78,): Xid("a vGPU did not start", "glitch"),
    (79,): Xid("the GPU dropped off the PCIe bus", "reboot", "gpu-fell-off-bus"),
    (82, *range(99, 106)): Xid("a JPEG engine failed", "glitch"),
    (86, 139): Xid("an optical flow engine failed", "glitch"),
    (92,): Xid("ECC is correcting errors at a high rate", "wear"),
    (93, 106, 107, 162): Xid("a status message", "silent"),
    (94,): Xid("a memory error was contained to one process", "job", _ECC),
    (95,): Xid("a memory error could not be contained", "reset", _ECC),
    (109,): Xid("a context switch did not finish", "reset"),
    (110,): Xid("a security check failed", "reset"),
    (119,): Xid("the GSP firmware gave no answer", "reset", "gsp-timeout"),
    (120,): Xid("the GSP firmware crashed", "reset", "gsp-timeout"),
    (121,): Xid("errors on the link to the CPU were corrected", "note"),
    (136,): Xid("an NVLink did not train", "reset", _LINK),
    (137,): Xid("a process made a forbidden access to a peer GPU", "application", _APP),
    (140,): Xid("the driver could not recover from an ECC error", "reset", _ECC),
    (141,): Xid("a CUDA fast path failed", "note"),
    (142,): Xid("a video encoder failed", "inspect"),
    (143,): Xid("the GPU did not initialise", "reset", "gpu-init-failed"),
    (*range(144, 151),): Xid("an NVLink reported an error", "reset", _LINK),
    (151,): Xid("a confidential computing key could not be rotated", "reboot"),
    (152, 153): Xid("a deep learning accelerator failed", "note"),
    (154,): Xid("the recovery action changed", "silent"),  # reset-required reads it
    (155,): Xid("software took an NVLink down", "reset", _LINK),
    (156,): Xid("part of the chip is to be retired", "reset"),
    (157, 161): Xid("a failing part has no spare left", "wear"),
    (159, 173): Xid("the link to the CPU failed", "reset"),
    (160,): Xid("a memory channel is to be retired", "wear"),
    (163,): Xid("power smoothing was turned off", "note"),
    (164, 165): Xid("the power smoothing circuit is wearing out", "wear"),
    # For these the driver logs Xid 154 if a reset is needed, and reset-required follows that.
    (166, 170): Xid("an encrypted NVLink reported an error", "job", _LINK),
    (167, 176): Xid("the PCIe link reported an error", "wear"),
    (168, 175): Xid("the memory system reported an error", "wear"),
    (169,): Xid("the security controller halted", "glitch"),
    (174,): Xid("a channel was reset and its process killed", "glitch"),
}
XIDS = {code: xid for codes, xid in _GROUPS.items() for code in codes}
UNLISTED = Xid("its meaning is not in the catalogue", "glitch")
