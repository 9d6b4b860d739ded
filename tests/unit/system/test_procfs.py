import os
import threading

from gpudoctor.model.host import Host
from gpudoctor.probes.kernel import holders
from gpudoctor.system.procfs import read_guarded


def test_a_read_that_is_only_slow_is_waited_for(tmp_path):
    os.mkfifo(slow := tmp_path / "maps")
    threading.Timer(1, slow.write_text, ["a mapping"]).start()
    assert read_guarded(str(slow)) == "a mapping"


def test_what_cannot_be_read_is_not_taken_for_empty(tmp_path):
    assert read_guarded(str(tmp_path / "gone")) is None


def test_a_process_whose_mappings_cannot_be_read_makes_the_scan_incomplete(monkeypatch):
    whole, partial = Host(), Host()
    monkeypatch.setattr(holders, "calling", str)
    monkeypatch.setattr(holders, "list_numbers", lambda _: [os.getpid()])
    holders.scan(whole, thorough=True)
    monkeypatch.setattr(holders, "read_guarded", lambda _: None)
    holders.scan(partial, thorough=True)
    assert (whole.holders.complete, partial.holders.complete) == (True, False)
