import os
import tempfile
from pathlib import Path

import pytest

from deployments.containers import WORK, Engine


@pytest.fixture
def engine():
    assert os.getpid() == 1, "use deployments/run, which keeps these off the machine's network"
    with tempfile.TemporaryDirectory(dir=WORK) as directory:
        started = Engine(Path(directory))
        yield started
        started.destroy()
