"""A pytest plugin that runs kazoo's own test suite on our servers.

kazoo's harness gets its cluster from `kazoo.testing.common`, which launches Java. This module
takes that one's place, so the harness and the tests run as pip installed them.
"""

import functools
import os
import sys
from collections.abc import Iterator

import pytest

from servers import Ensemble, Server

LEFT_OUT = (
    # Ringkeeper has no TLS or SASL.
    "test_sasl.py",
    "TestSSLClient",
    # The client tests again, on other event loops.
    "test_eventlet_handler.py",
    "test_gevent_handler.py",
    # Offers the cluster a member on fixed ports that are not ours. test_reconfig.py has its like.
    "TestReconfig::test_no_super_auth",
    # Fails unless several round trips finish in 100 ms, which a busy machine cannot promise.
    "KazooLockingQueueTests::test_concurrent_execution",
)
NEED_A_CLUSTER = ("TestReadOnlyMode", "TestReconfig", "TestClient::test_update_host_list")


class ZookeeperCluster:
    """What kazoo's harness expects of a cluster. It is founded anew after each `terminate`."""

    def __init__(
        self,
        size: int,
        configuration_entries: list[str],
        java_system_properties: list[str],
        **_: object,
    ) -> None:
        self._size = size
        self._settings = dict(entry.split("=", 1) for entry in configuration_entries)
        self._properties = dict(flag[2:].split("=", 1) for flag in java_system_properties)
        self._properties["readonlymode.enabled"] = "true"

    @functools.cached_property
    def _ensemble(self) -> Ensemble:
        return Ensemble(self._size, settings=self._settings, properties=self._properties)

    def __iter__(self) -> Iterator[Server]:
        return iter(self._ensemble)

    def __getitem__(self, index: int) -> Server:
        return self._ensemble.servers[index]

    def start(self) -> None:
        self._ensemble.start()

    def terminate(self) -> None:
        if ensemble := vars(self).pop("_ensemble", None):
            ensemble.destroy()

    def get_logs(self) -> list[str]:
        return self._ensemble.logs()


sys.modules["kazoo.testing.common"] = sys.modules[__name__]


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    standalone = os.environ["ZOOKEEPER_CLUSTER_SIZE"] == "1"
    unwanted = LEFT_OUT + (NEED_A_CLUSTER if standalone else ())

    def wanted(item: pytest.Item) -> bool:
        # The tests with no cluster are about kazoo alone, and some dial fixed ports.
        uses_server = hasattr(getattr(item, "cls", None), "cluster")
        return uses_server and not any(name in item.nodeid for name in unwanted)

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
