"""A bare session, which can write null data, containers and TTL nodes to any release."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from differential.wire import Connection, Long, Op, Reader, Record, Stat, encode
from servers import SUPER_CREDENTIAL

CONFIG = "/zookeeper/config"
# Few enough that neither side's socket fills while the other is not reading.
BATCH = 200


class Node(NamedTuple):
    data: bytes | None
    stat: Stat
    acl: list[tuple[int, bytes | None, bytes | None]]


class Session:
    """The super user's, so that it can read every node and every ACL."""

    def __init__(self, port: int, timeout_ms: int = 600_000) -> None:
        self.id, self.last_zxid = 0, 0
        self._password: bytes | None = bytes(16)
        self._timeout_ms = timeout_ms
        assert self.connect(port)

    def connect(self, port: int) -> bool:
        """Carries the session over to a new connection, and says whether it was still alive."""
        self._connection = Connection(port)
        hello = (0, Long(self.last_zxid), self._timeout_ms, Long(self.id), self._password, False)
        self._connection.send(encode(hello, int))
        reply = self._receive()
        _, _, session_id = reply.unpack("iiq")
        if session_id == 0:
            return False
        assert self.id in (0, session_id)
        self.id, self._password = session_id, reply.buffer()
        self.ok((Op.AUTH, 0, "digest", SUPER_CREDENTIAL))
        return True

    def _receive(self) -> Reader:
        reply = self._connection.receive()
        assert reply, "the server closed the connection"
        return reply

    def send(self, requests: Iterable[Record]) -> None:
        self._connection.send(*(encode((1, *request), int) for request in requests))

    def receive(self) -> tuple[int, Reader]:
        """The next reply's error code and body."""
        reply = self._receive()
        _, zxid, error = reply.unpack("iqi")
        self.last_zxid = max(self.last_zxid, zxid)
        return error, reply

    def all_ok(self, requests: list[Record]) -> Iterator[Reader]:
        for start in range(0, len(requests), BATCH):
            self.send(batch := requests[start : start + BATCH])
            for request in batch:
                error, reply = self.receive()
                assert error == 0, request
                yield reply

    def ok(self, *requests: Record) -> Reader:
        return list(self.all_ok(list(requests)))[-1]

    def tree(self) -> dict[str, Node]:
        """Every node but the membership, which ZooKeeper 3.4 lacks and a move leaves behind."""
        self.ok((Op.SYNC, "/"))
        paths, level = [], ["/"]
        while level:
            paths += level
            replies = self.all_ok([(Op.GET_CHILDREN, path, False) for path in level])
            level = [
                f"{path.rstrip('/')}/{(name or b'').decode()}"
                for reply, path in zip(replies, level, strict=True)
                for name in reply.vector(reply.buffer)
            ]
        contents = list(self.all_ok([(Op.GET_DATA, path, False) for path in paths]))
        acls = list(self.all_ok([(Op.GET_ACL, path) for path in paths]))
        tree = dict(zip(paths, map(_node, contents, acls), strict=True))
        if tree.pop(CONFIG, None):
            parent = tree["/zookeeper"]
            count, cversion = parent.stat.num_children - 1, parent.stat.cversion + 1
            stat = parent.stat._replace(num_children=count, cversion=cversion)
            tree["/zookeeper"] = parent._replace(stat=stat)
        return tree


def _node(content: Reader, acl: Reader) -> Node:
    entries = acl.vector(lambda: (acl.integer(), acl.buffer(), acl.buffer()))
    return Node(content.buffer(), content.stat(), entries)
