"""Seeded writes of every kind, sent without waiting, so that snapshots are taken in their midst."""

import random

from differential.wire import Long, Op, Record, multi
from migration.session import BATCH, Session

OPEN = [(31, "world", "anyone")]
EPHEMERAL, SEQUENTIAL, CONTAINER, TTL = 1, 2, 4, 5
LONG_TTL_MS = 3_600_000


def create(path: str, data: bytes | None = b"", flags: int = 0) -> Record:
    return (Op.CREATE, path, data, OPEN, flags)


def create_ttl(path: str, ttl_ms: int) -> Record:
    return (Op.CREATE_TTL, path, b"", OPEN, TTL, Long(ttl_ms))


def create_container(path: str) -> Record:
    return (Op.CREATE_CONTAINER, path, b"", OPEN, CONTAINER)


class Load:
    """`has_extensions` is false for ZooKeeper 3.4, which has no containers or TTL nodes."""

    def __init__(self, port: int, seed: int, has_extensions: bool = True) -> None:
        self.sessions = [Session(port) for _ in range(3)]
        self._random = random.Random(seed)
        self._has_extensions = has_extensions
        fixed = ["/busy", "/owned", "/queue", "/ballast", "/配置 é"]
        ballast = [create(f"/ballast/{number}", bytes(100)) for number in range(500)]
        large = create("/large", self._random.randbytes(200_000))
        self.sessions[0].ok(*map(create, fixed), create("/null", None), large, *ballast)

    def run(self, rounds: int) -> None:
        for _ in range(rounds):
            self.send()
            for session in self.sessions:
                for _ in range(BATCH):
                    session.receive()

    def send(self) -> None:
        for session in self.sessions:
            session.send(self._request() for _ in range(BATCH))

    def close_one_session(self) -> None:
        self.sessions.pop().ok((Op.CLOSE_SESSION,))
        # ZooKeeper 3.4 does not log which ephemerals a close deletes, so a snapshot taken just
        # then can lose their parent's pzxid, in ZooKeeper too. A later change sets it again.
        self.sessions[0].ok(create("/owned/last"))

    def _path(self) -> str:
        depth = self._random.randint(1, 3)
        return "/busy/" + "/".join(self._random.choices("abcd", k=depth))

    def _data(self) -> bytes | None:
        return self._random.choice([None, b"", self._random.randbytes(40)])

    def _acl(self) -> list[Record]:
        user = (self._random.randint(1, 31), "digest", f"user{self._random.randrange(500)}:hash")
        return self._random.choice([[user], [(1, "ip", "10.0.0.0/8"), user], [*OPEN]])

    def _write(self) -> Record:
        path = self._path()
        return self._random.choice(
            [
                (Op.CREATE, path, self._data(), self._acl(), 0),
                (Op.SET_DATA, path, self._data(), -1),
                (Op.DELETE, path, -1),
                create("/queue/item-", self._data(), SEQUENTIAL),
            ]
        )

    def _request(self) -> Record:
        owned = f"/owned/{self._random.randrange(60)}"
        choices = [
            self._write(),
            self._write(),
            (Op.DELETE, self._path(), -1),
            (Op.SET_ACL, self._path(), self._acl(), -1),
            multi(Op.MULTI, self._write(), (Op.CHECK, "/busy", 0), self._write()),
            self._random.choice([create(owned, b"", EPHEMERAL), (Op.DELETE, owned, -1)]),
        ]
        if self._has_extensions:
            path = self._path()
            create2 = (Op.CREATE2, path, self._data(), self._acl(), 0)
            extended = [create2, create_container(path), create_ttl(path, LONG_TTL_MS)]
            choices.append(self._random.choice(extended))
        return self._random.choice(choices)
