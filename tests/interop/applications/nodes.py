"""Reads an application's state where it keeps it, in the tree."""

import json
from typing import Any

from kazoo.client import KazooClient
from kazoo.exceptions import NoNodeError


def read_json(client: KazooClient, path: str) -> Any:
    """An empty object stands for a node that is missing."""
    try:
        return json.loads(client.get(path)[0])
    except NoNodeError:
        return {}


def owners(client: KazooClient, parent: str) -> dict[str, int]:
    """The session that holds each ephemeral child, by the child's name."""
    names = client.get_children(parent) if client.exists(parent) else []
    stats = {name: client.exists(f"{parent}/{name}") for name in names}
    return {name: stat.ephemeralOwner for name, stat in stats.items() if stat}
