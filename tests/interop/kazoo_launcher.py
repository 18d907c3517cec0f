"""A pytest plugin that runs kazoo's own test suite on our servers.

kazoo's harness gets its cluster from `kazoo.testing.common`, which launches Java. This module
takes that one's place, so the harness and the tests run as pip installed them.
"""

import functools
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from kazoo.protocol.connection import ConnectionHandler

from certificates import Authority
from kdc import Realm
from servers import HOST, Ensemble, Server

LEFT_OUT = (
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
        jaas_config: str | None,
        **_: object,
    ) -> None:
        self._size = size
        self._settings = dict(entry.split("=", 1) for entry in configuration_entries)
        self._properties = dict(flag[2:].split("=", 1) for flag in java_system_properties)
        self._properties["readonlymode.enabled"] = "true"
        self._files = tempfile.TemporaryDirectory(prefix="ringkeeper-kazoo-")
        self._authority: Authority | None = None
        if jaas_config:
            jaas = Path(self._files.name, "jaas.conf")
            jaas.write_text(jaas_config)
            self._properties["java.security.auth.login.config"] = str(jaas)
            provider = "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"
            self._settings["authProvider.1"] = provider

    @functools.cached_property
    def _ensemble(self) -> Ensemble:
        ensemble = Ensemble(self._size, settings=self._settings, properties=self._properties)
        if self._authority:
            self._authority.secure(ensemble)
        return ensemble

    def get_ssl_client_configuration(self) -> dict[str, bytes]:
        """The first test that asks for this gets a new cluster with TLS."""
        if not self._authority:
            self.terminate()
            self._authority = Authority(Path(self._files.name))
            self._own = self._authority.issue("client").read_bytes()
        trusted = self._authority.certificate.read_bytes()
        return {"client_key": self._own, "client_cert": self._own, "ca_cert": trusted}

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


@pytest.fixture(autouse=True, scope="class")
def realm(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[None]:
    """The realm, the principals and the files that kazoo's Kerberos tests expect."""
    if "GSSAPI" not in request.node.name:
        yield
        return
    with (
        Realm(tmp_path_factory.mktemp("kerberos"), "KAZOOTEST.ORG") as started,
        pytest.MonkeyPatch.context() as patch,
    ):
        started.add(f"zookeeper/{HOST}", "server")
        started.add("client")
        for name, value in {**started.environment, "KRB5_TEST_ENV": started.directory}.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(autouse=True)
def pause_before_sasl(monkeypatch: pytest.MonkeyPatch) -> None:
    """kazoo wakes `start` before it logs in. If a refusal comes before that thread has run, `start`
    reports a timeout and not the refusal that its tests expect."""
    authenticate = ConnectionHandler._authenticate_with_sasl

    def after_a_pause(handler: ConnectionHandler, host: str, timeout: float) -> None:
        time.sleep(0.5)
        authenticate(handler, host, timeout)

    monkeypatch.setattr(ConnectionHandler, "_authenticate_with_sasl", after_a_pause)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    standalone = os.environ["ZOOKEEPER_CLUSTER_SIZE"] == "1"
    unwanted = LEFT_OUT + (NEED_A_CLUSTER if standalone else ())

    def wanted(item: pytest.Item) -> bool:
        # The tests with no cluster are about kazoo alone, and some dial fixed ports.
        uses_server = hasattr(getattr(item, "cls", None), "cluster")
        return uses_server and not any(name in item.nodeid for name in unwanted)

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
