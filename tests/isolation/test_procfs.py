import os
import threading

from gpudoctor.isolation.procfs import read_guarded


def test_a_read_that_is_only_slow_is_waited_for(tmp_path):
    os.mkfifo(slow := tmp_path / "maps")
    threading.Timer(1, slow.write_text, ["a mapping"]).start()
    assert read_guarded(str(slow)) == "a mapping"


def test_what_cannot_be_read_is_not_taken_for_empty(tmp_path):
    assert read_guarded(str(tmp_path / "gone")) is None
