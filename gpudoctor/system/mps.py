"""A private MPS daemon, which lasts while any process has its lifeline open."""

import os
import select
import subprocess
import sys

from gpudoctor.system import mps_keeper
from gpudoctor.system.forks import no_forks

CONTROL = "nvidia-cuda-mps-control"
PIPE_VARIABLE, USUAL_PIPES = "CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"


class PrivateDaemon:
    def __init__(self, control: str, uuids: list[str], seconds: float) -> None:
        """`folder` is empty if the daemon did not answer in that time."""
        with no_forks:
            theirs, self.lifeline = os.pipe()
            keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", mps_keeper.__file__, control],
                env=os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(uuids)},
                stdin=theirs,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
            os.close(theirs)
        keeper.wait()
        assert keeper.stdout
        self._output = keeper.stdout
        self.folder = os.fsdecode(self._read(seconds)).removesuffix("\n")

    def _read(self, seconds: float) -> bytes:
        is_ready = select.select([self._output], [], [], seconds)[0]
        return self._output.readline() if is_ready else b""

    def end(self, seconds: float) -> None:
        """Wait until its server has left the GPUs."""
        os.close(self.lifeline)
        self._read(seconds)
        self._output.close()
