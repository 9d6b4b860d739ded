import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.catalog.kernel_events import parse_events
from gpudoctor.model.host import LogLine

HERE = "0018:3b:00.0"


def parsed(text):
    return [(e.kind, e.pci, e.code, e.gpu_instance) for e in parse_events([LogLine(1, text)])]


@pytest.mark.parametrize(
    ("text", "event"),
    [
        ("NVRM: Xid (0018:3B:00): 31, Ch 0000000b", ("xid", HERE, 31, None)),
        ("NVRM: Xid (PCI:0018:3b:00): 45, caused by previous Xid 48", ("xid", HERE, 45, None)),
        ("NVRM: Xid (PCI:0018:3b:00 GPU-I:05 GPU-CI:00): 94, pid=7", ("xid", HERE, 94, 5)),
        (
            "nvidia-nvswitch3: SXid (PCI:0018:3b:00.0): 12028, Non-fatal",
            ("sxid", HERE, 12028, None),
        ),
        ("NVRM: GPU 0018:3b:00.0: GPU has fallen off the bus.", ("off-bus", HERE, None, None)),
        (
            "NVRM: The NVIDIA GPU 0018:3b:00.0\nNVRM: (PCI ID: 10de:2330) installed in this system"
            " has\nNVRM: fallen off the bus and is not responding to commands.",
            ("off-bus", HERE, None, None),
        ),
        ("NVRM: RmInitAdapter failed! (0x26:0xffff:1106)", ("init-failed", None, None, None)),
    ],
)
def test_each_spelling(text, event):
    assert parsed(text) == [event]


@given(st.text("79Xid():, \n\x1bé", max_size=15), st.integers(0, 999))
def test_a_process_name_changes_nothing(name, code):
    assert parsed(f"NVRM: Xid (PCI:0018:3b:00): {code}, pid=1, name={name}, x") == [
        ("xid", HERE, code, None)
    ]


def test_a_line_that_only_quotes_an_xid_is_none():
    assert parsed("nvidia-job[7]: segfault in NVRM: Xid (PCI:0018:3b:00): 79, x") == []
