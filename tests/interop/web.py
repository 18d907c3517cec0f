"""Servers with their admin and metrics ports open, on loopback."""

import contextlib
import dataclasses
import http.client
import json
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any

from servers import HERE, HOST, PATIENCE_S, Ensemble, Port, Product, Server

PROVIDER = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider"


@dataclasses.dataclass
class Answer:
    status: int
    headers: dict[str, str]
    body: bytes


def get(port: int, path: str, headers: Mapping[str, str] = {}) -> Answer:
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE_S)) as link:
        link.request("GET", path, headers=headers)
        response = link.getresponse()
        names = {name.lower(): value for name, value in response.getheaders()}
        return Answer(response.status, names, response.read())


@dataclasses.dataclass
class Member:
    server: Server
    admin_port: int
    metrics_port: int

    def command(self, name: str, headers: Mapping[str, str] = {}) -> Any:
        return json.loads(get(self.admin_port, f"/commands/{name}", headers).body)

    def metrics(self) -> str:
        return get(self.metrics_port, "/metrics").body.decode()


def with_jetty(command: list[str]) -> list[str]:
    jars = subprocess.check_output([HERE / "maven-classpath", "zookeeper-http"], text=True)
    at = command.index("-cp") + 1
    return [*command[:at], f"{command[at]}:{jars.strip()}", *command[at + 1 :]]


@contextlib.contextmanager
def members(
    size: int, product: Product = Product.RINGKEEPER, settings: Mapping[str, str] = {}
) -> Iterator[list[Member]]:
    ensemble, found = Ensemble(size, product, settings), []
    with contextlib.ExitStack() as cleanup:
        for server in ensemble:
            admin, metrics = Port(), Port()
            cleanup.callback(admin.release)
            cleanup.callback(metrics.release)
            server.add_settings(
                {
                    "admin.enableServer": "true",
                    "admin.serverAddress": HOST,
                    "admin.serverPort": admin.number,
                    "metricsProvider.className": PROVIDER,
                    "metricsProvider.httpHost": HOST,
                    "metricsProvider.httpPort": metrics.number,
                }
            )
            if product is Product.ZOOKEEPER:
                server.command = with_jetty(server.command)
            found.append(Member(server, admin.number, metrics.number))
        with ensemble:
            yield found
