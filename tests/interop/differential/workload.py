"""Seeded random steps: mostly sensible, so that a tree grows, and now and then absurd."""

import base64
import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from differential.clients import TIMEOUT_MS, Clients, Connect, Outcome, Send, Step
from differential.replies import Event
from differential.wire import Long, Op, Record, Zxid, multi
from servers import SUPER_CREDENTIAL

T = TypeVar("T")

CLIENTS = 4
# Sees every change, and has the rights to undo any of them.
JANITOR = 0
OPEN = [(31, "world", "anyone")]
NODE_CREATED, NODE_DELETED = 1, 2
MAX_NODES = 14


def digest(credential: str) -> str:
    hashed = base64.b64encode(hashlib.sha1(credential.encode()).digest()).decode()
    return f"{credential.partition(':')[0]}:{hashed}"


NAMES = ["a", "ab", "b", "c", "中"]
ODD_PATHS = [
    *(None, "", " ", "a", "a/b", "//", "//a", "/a/", "/a//b", "/.", "/..", "/a/.", "/a/../b"),
    *("/...", "/.a", "/a b", "/a\0", "/a\1", "/a\x7f", "/a\x9f", "/a\xa0", "/\ud7ff", "/\ue000"),
    *("/\uf900", "/\uffef", "/\ufff0", "/\U0001f600", b"/\xff", b"/a/\xc3", "/none/", "/none/x"),
    *("/", "/zookeeper", "/zookeeper/", "/" + "long" * 100),
]
CREDENTIALS = ["ann:secret", "bob:secret"]
ODD_CREDENTIALS = ["ann:wrong", "no colon", "", ":", "a:b:c", "中:文", SUPER_CREDENTIAL]
IDS = [
    ("world", "anyone"),
    ("auth", ""),
    *(("digest", digest(credential)) for credential in CREDENTIALS),
    *(("ip", address) for address in ("127.0.0.1", "127.0.0.0/8", "127.0.0.2")),
]
ODD_IDS = [
    *(("world", "ann"), ("world", None), ("World", "anyone"), ("auth", None), ("auth", "ann")),
    *((scheme, "ann") for scheme in (None, "", "super", "sasl", "x509", "unknown")),
    *(("digest", name) for name in (None, "", "ann", "ann:", ":x", "a:b:c", "a:b:", "a::b")),
    *(("ip", address) for address in (None, "", "127.0.0", "127.0.0.256", "127.0.0.1.")),
    *(("ip", f"127.0.0.1/{bits}") for bits in ("0", "31", "32", "33", "-1", "", "x", "+8")),
    *(("ip", address) for address in ("127.0.0.2/31", "127.0.0.2/30", "127.000.0.01")),
    *(("ip", address) for address in ("::1", "::1/128", "::/0", "::1/129", "0:0:0:0:0:0:0:1")),
]
FATAL_REQUESTS: list[Record] = [
    (Op.CHECK, "/a", -1),
    (Op.AUTH, 0, "unknown", b"ann"),
    (Op.AUTH, 0, "world", b"anyone"),
    (Op.AUTH, 0, None, b"ann"),
    *((opcode,) for opcode in (10, 23, 99, 108, -2, 2**31 - 1)),
]
# Accidents of ZooKeeper's that no client library can reach, and Ringkeeper does not copy.
UNMATCHED: list[Record] = [
    # ZooKeeper watches the null path. Ringkeeper refuses it, as every other request does.
    (Op.ADD_WATCH, None),
    # ZooKeeper counts the root among its own descendants.
    (Op.GET_ALL_CHILDREN_NUMBER, ""),
]


class Workload:
    def __init__(self, seed: int, reference: Clients) -> None:
        self._random = random.Random(seed)
        self._reference = reference
        self._nodes: list[str] = []

    def observe(self, outcome: Outcome) -> None:
        """Follows the tree through the janitor's watch, so that most requests hit something."""
        for event in outcome.get(JANITOR, []):
            if isinstance(event, Event) and event.path:
                if event.kind == NODE_CREATED:
                    self._nodes.append(event.path.decode())
                elif event.kind == NODE_DELETED:
                    self._nodes.remove(event.path.decode())

    def steps(self) -> Iterator[Step]:
        yield Connect(JANITOR)
        yield Send(JANITOR, [(Op.AUTH, 0, "digest", SUPER_CREDENTIAL)])
        yield Send(JANITOR, [(Op.ADD_WATCH, "/", 1)])
        for client in range(1, CLIENTS):
            yield Connect(client)
        while True:
            client = self._random.randrange(1, CLIENTS)
            yield from self._weighted(
                (80, self._ask),
                (8, self._pipeline),
                (2, self._log_in),
                (6, self._tidy),
                (1.2, self._reconnect),
                (0.6, self._replace_session),
                (0.4, self._get_thrown_out),
            )(client)

    # Steps.

    def _ask(self, client: int) -> Iterator[Step]:
        yield Send(client, [self._request()])

    def _pipeline(self, client: int) -> Iterator[Step]:
        # A setACL may only come last: while it is in flight, ZooKeeper goes by the old ACL.
        requests = self._some(self._request, 1, 7)
        others = [request for request in requests if request[0] != Op.SET_ACL]
        yield Send(client, [*others, self._request()])

    def _log_in(self, client: int) -> Iterator[Step]:
        # Never pipelined, since ZooKeeper answers it out of turn.
        credential = self._pick(CREDENTIALS, ODD_CREDENTIALS, 0.2)
        yield Send(client, [(Op.AUTH, 0, self._pick(["digest"], ["ip"]), credential)])

    def _tidy(self, _: int) -> Iterator[Step]:
        yield Send(JANITOR, [(Op.SET_ACL, self._random.choice(["/", self._existing()]), OPEN, -1)])
        while len(self._nodes) > MAX_NODES:
            yield Send(JANITOR, [(Op.DELETE, self._existing(), -1)])

    def _reconnect(self, client: int) -> Iterator[Step]:
        read_only = self._random.choice([False, True, None])
        yield Connect(client, True, TIMEOUT_MS, self._recent_zxid(), read_only=read_only)
        yield Send(client, [self._set_watches()])

    def _replace_session(self, client: int) -> Iterator[Step]:
        yield Send(client, [(Op.CLOSE_SESSION,)], then_closed=True)
        if self._chance(0.3):
            yield Connect(client, resume=True)
        yield Connect(client)

    def _get_thrown_out(self, client: int) -> Iterator[Step]:
        yield Send(client, [self._random.choice(FATAL_REQUESTS)], then_closed=True)
        yield from self._reconnect(client)

    # Requests.

    def _request(self) -> Record:
        request = self._weighted(
            (14, self._create),
            (7, self._delete),
            (9, self._set_data),
            (4, self._set_acl),
            (9, self._multi),
            (24, self._read),
            (3, self._multi_read),
            (4, self._add_watch),
            (6, self._find_watch),
            (2, self._set_watches),
            (7, self._inquiry),
            (1, self._bodiless),
        )()
        return self._request() if request[:2] in UNMATCHED else request

    def _create(self) -> Record:
        opcode, usual_flags = self._weighted(
            (4, (Op.CREATE, [0, 0, 1, 2, 3])),
            (4, (Op.CREATE2, [0, 0, 1, 2, 3])),
            (1, (Op.CREATE_CONTAINER, [4])),
            (1, (Op.CREATE_TTL, [5, 6])),
        )
        flags = self._pick(usual_flags, range(-1, 8))
        path = self._pick([self._child()], [*ODD_PATHS, self._existing() + "/"], 0.1)
        request = (opcode, path, self._data(), self._acl(0.25), flags)
        # A negative ttl with another flag than these passes ZooKeeper's checks and then kills it.
        least = -1 if flags in (5, 6) else 0
        ttl = Long(self._pick([3_600_000], [least, 0, 1, 2**40 - 1, 2**40], 0.2))
        return (*request, ttl) if opcode == Op.CREATE_TTL else request

    def _delete(self) -> Record:
        return (Op.DELETE, self._path(), self._version())

    def _set_data(self) -> Record:
        return (Op.SET_DATA, self._path(), self._data(), self._version())

    def _set_acl(self) -> Record:
        return (Op.SET_ACL, self._path(), self._acl(0.8), self._version())

    def _check(self) -> Record:
        return (Op.CHECK, self._path(), self._version())

    def _multi(self) -> Record:
        usual = [self._create, self._create, self._delete, self._set_data, self._check]
        misplaced = [self._set_acl, self._read]
        operations = self._some(lambda: self._pick(usual, misplaced, 0.01)(), 0, 4)
        if self._chance(0.3):
            operations += self._node_life()
        # For a create with a null ACL, ZooKeeper refuses the multi and Ringkeeper the create.
        return multi(Op.MULTI, *(each for each in operations if each[3:4] != (None,)))

    def _node_life(self) -> list[Record]:
        """Operations that each depend on the ones before, as only a multi can show."""
        path = self._child()
        life: list[Record] = [
            (Op.CREATE2, path, self._data(), self._acl(0.2), self._pick([0], [1, 4], 0.3)),
            (Op.SET_DATA, path, self._data(), 0),
            (Op.CREATE2, f"{path}/a", None, OPEN, 0),
            (Op.CREATE, f"{path}/", None, OPEN, self._random.choice([2, 3])),
            (Op.CHECK, path, 1),
            (Op.DELETE, f"{path}/a", 0),
            (Op.DELETE, path, -1),
            (Op.CREATE2, path, None, OPEN, 0),
        ]
        return [life[0], *(operation for operation in life[1:] if self._chance(0.5))]

    def _read(self, *opcodes: Op) -> Record:
        opcode = self._random.choice(
            opcodes or [Op.EXISTS, Op.GET_DATA, Op.GET_CHILDREN, Op.GET_CHILDREN2]
        )
        return (opcode, self._path(), self._chance(0.6))

    def _multi_read(self) -> Record:
        usual = [lambda: self._read(Op.GET_DATA, Op.GET_CHILDREN)]
        misplaced: list[Callable[[], Record]] = [self._read, self._set_data]
        return multi(Op.MULTI_READ, *self._some(lambda: self._pick(usual, misplaced)(), 0, 4))

    def _inquiry(self) -> Record:
        opcodes = [Op.GET_ACL, Op.GET_ACL, Op.GET_ALL_CHILDREN_NUMBER, Op.GET_EPHEMERALS, Op.SYNC]
        return (self._random.choice(opcodes), self._path())

    def _bodiless(self) -> Record:
        return (self._random.choice([Op.PING, Op.WHO_AM_I]),)

    def _add_watch(self) -> Record:
        return (Op.ADD_WATCH, self._path(), self._pick([0, 1], [-1, 2]))

    def _find_watch(self) -> Record:
        opcode = self._random.choice([Op.CHECK_WATCHES, Op.REMOVE_WATCHES])
        return (opcode, self._path(), self._pick([1, 2, 3, 4, 5], [0, 6]))

    def _set_watches(self) -> Record:
        opcode, lists = self._random.choice([(Op.SET_WATCHES, 3), (Op.SET_WATCHES2, 5)])
        paths = (self._some(lambda: self._path(odd_chance=0), 0, 3) for _ in range(lists))
        return (opcode, self._recent_zxid(), *paths)

    # Fields.

    def _existing(self) -> str:
        return self._random.choice(self._nodes or ["/a"])

    def _child(self) -> str:
        parent = "" if self._chance(0.3) else self._existing()
        return f"{parent}/{self._random.choice(NAMES)}"

    def _path(self, odd_chance: float = 0.06) -> object:
        usual = self._weighted((15, self._existing()), (4, self._child()), (1, "/"))
        return self._pick([usual], ODD_PATHS, odd_chance)

    def _data(self) -> bytes | None:
        length = self._pick([1, 5, 50], [0, 2500, 35_000], 0.15)
        return None if self._chance(0.1) else self._random.randbytes(length).hex().encode()

    def _version(self) -> int:
        return self._pick([-1, -1, -1, -1, 0, 1], [-2, 2, 2**31 - 1, -(2**31)])

    def _acl(self, restricted_chance: float) -> object:
        if not self._chance(restricted_chance):
            return OPEN
        usual = self._some(lambda: (self._permissions(), self._pick(IDS, ODD_IDS, 0.15)), 1, 3)
        return self._pick([usual], [None, [], usual + usual])

    def _permissions(self) -> int:
        return self._pick([31, self._random.randrange(32)], [0, 32, 255, -1])

    def _recent_zxid(self) -> Zxid:
        return Zxid(max(0, self._reference.last_position - self._random.randrange(40)))

    # Chance.

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _pick(self, usual: Sequence[T], odd: Sequence[T], odd_chance: float = 0.05) -> T:
        return self._random.choice(odd if self._chance(odd_chance) else usual)

    def _some(self, make: Callable[[], T], least: int, most: int) -> list[T]:
        return [make() for _ in range(self._random.randint(least, most))]

    def _weighted(self, *choices: tuple[float, T]) -> T:
        return self._random.choices(choices, [weight for weight, _ in choices])[0][1]
