import os

from gpudoctor.hooks.kubernetes.driver_root import link_libraries


def test_only_nvidias_libraries_are_linked_and_they_follow_an_upgrade(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/lib")
    links, roots = tmp_path / "links", (str(tmp_path / "operator"), str(tmp_path / "host"))

    def install(folder, *names):
        (tmp_path / folder).mkdir(parents=True)
        for name in ("libnvidia-ml.so.1", "libc.so.6", *names):
            (tmp_path / folder / name).write_text(folder)

    def linked():
        link_libraries(roots, str(links))
        return {link.name: link.read_text().partition("/")[0] for link in links.iterdir()}

    assert linked() == {}
    install("host/usr/lib/x86_64-linux-gnu", "libcuda.so.570.1")
    assert linked() == {"libnvidia-ml.so.1": "host", "libcuda.so.570.1": "host"}
    install("operator/usr/lib64", "libcuda.so.580.2")
    assert linked() == linked() == {"libnvidia-ml.so.1": "operator", "libcuda.so.580.2": "operator"}
    assert os.environ["LD_LIBRARY_PATH"] == f"{links}:/opt/lib"
