import tempfile
from pathlib import Path

import pytest

from applications.programs import Daemons
from kazoo_client import connected
from servers import Ensemble, Port


@pytest.fixture
def ensemble():
    with Ensemble(3) as started:
        yield started


@pytest.fixture
def client(ensemble):
    with connected(ensemble.connect_string) as started:
        yield started


@pytest.fixture
def free_port():
    """Gives port numbers that stay the test's own while their program is down."""
    ports = []

    def reserve():
        ports.append(Port())
        return ports[-1].number

    yield reserve
    for port in ports:
        port.release()


@pytest.fixture
def daemons(ensemble, free_port):
    """Names the servers and the ports so that it ends before they do."""
    # Not tmp_path, which only its owner can reach: PostgreSQL may run as another user.
    with tempfile.TemporaryDirectory(prefix="ringkeeper-application-") as directory:
        started = Daemons(Path(directory))
        yield started
        started.kill_all()
        # pytest shows this only for a test that failed.
        print(*started.logs(), sep="\n")
