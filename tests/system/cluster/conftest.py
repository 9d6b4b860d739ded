import os
from shutil import which

import pytest

from tests.system.cluster.bed import PROGRAMS, Bed


@pytest.fixture(scope="module")
def bed(tmp_path_factory, require):
    require(os.geteuid() == 0 and all(map(which, PROGRAMS)), f"root, and {', '.join(PROGRAMS)}")
    made = Bed(tmp_path_factory.mktemp("cluster"))
    yield made
    made.close()
