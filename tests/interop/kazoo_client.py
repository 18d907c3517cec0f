"""A kazoo client for the length of a `with` block."""

import contextlib
from collections.abc import Iterator

from kazoo.client import KazooClient

from servers import PATIENCE_S


@contextlib.contextmanager
def connected(hosts: str, timeout_s: int = 20) -> Iterator[KazooClient]:
    client = KazooClient(hosts, timeout=timeout_s)
    client.start(PATIENCE_S)
    try:
        yield client
    finally:
        client.stop()
        client.close()
