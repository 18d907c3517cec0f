"""Servers that begin as ZooKeeper and change their product, and the tools for their files."""

import json
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from servers import Ensemble, Product, Server, binary

SETTINGS = {"maxSessionTimeout": "600000", "forceSync": "no", "preAllocSize": "256"}
PROPERTIES = {
    "zookeeper.snapCount": "800",
    "zookeeper.extendedTypesEnabled": "true",
    "znode.container.checkIntervalMs": "3600000",
}


def zookeeper(size: int = 1, release: str | None = None, **properties: str) -> Ensemble:
    properties = PROPERTIES | {f"zookeeper.{key}": value for key, value in properties.items()}
    return Ensemble(size, Product.ZOOKEEPER, SETTINGS, properties, release)


def switch(servers: Iterable[Server], product: Product, *flags: str) -> None:
    """The next start runs `product`, with the same ports, zoo.cfg and data directory."""
    for server in servers:
        server.command = product.command([f"-D{key}={value}" for key, value in PROPERTIES.items()])
        server.command += flags


def rkcli(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = [binary("rkcli"), "--json", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def succeed(*arguments: str | Path) -> Any:
    done = rkcli(*arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def contents(directory: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
