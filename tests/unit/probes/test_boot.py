import pytest

from gpudoctor.probes.kernel import boot


@pytest.mark.parametrize(
    ("running", "installed", "expected"),
    [
        ("6.8.0-99-generic", "6.8.0-99-generic 6.8.0-100-generic", "6.8.0-100-generic"),
        ("6.8.0-1015-nvidia", "6.8.0-1015-nvidia 6.11.0-21-generic", "6.11.0-21-generic"),
        ("6.1.0-9-amd64", "6.1.0-9-amd64 6.12.9+bpo-amd64", "6.12.9+bpo-amd64"),
        (
            "5.14.0-427.el9.x86_64",
            "5.14.0-427.el9.x86_64 5.14.0-427.13.1.el9_4.x86_64",
            "5.14.0-427.13.1.el9_4.x86_64",
        ),
        (
            "5.14.0-427.el9.x86_64",
            "5.14.0-427.el9.x86_64 5.14.0-427.2.1.el9.x86_64",
            "5.14.0-427.2.1.el9.x86_64",
        ),
        ("6.6.30-1-lts", "6.6.31-1-lts 6.9.1-arch1-1", "6.6.31-1-lts"),
        ("6.9.1-arch1-1", "6.9.2-arch1-1 6.10.1-zen1-1-zen", "6.9.2-arch1-1"),
    ],
)
def test_which_kernel_boots_next(monkeypatch, running, installed, expected):
    files = {"/lib/modules": installed.split()}
    monkeypatch.setattr(boot, "entries", lambda folder: files.get(folder, []))
    monkeypatch.setattr(boot, "read_text", lambda path: None)
    monkeypatch.setattr(boot, "_IMAGES", ["/"])
    assert boot.next_kernel(running, is_arch="arch" in installed) == (expected, True)
