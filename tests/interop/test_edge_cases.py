"""Requests too rare or too destructive to leave to chance, each compared with ZooKeeper."""

import pytest

from differential.clients import CLOSED, Connect, Send
from differential.comparison import compare
from differential.wire import Long, Op, Raw, Zxid, encode, multi
from differential.workload import OPEN, UNMATCHED
from servers import SUPER_CREDENTIAL

MAX_FRAME = 1_048_575
BUILT_IN = ["/", "", "/zookeeper", "/zookeeper/quota", "/zookeeper/config"]
WHOLE_REQUESTS = [
    (Op.CREATE, "/a", b"x", OPEN, 0),
    (Op.CREATE2, "/a", b"x", OPEN, 0),
    (Op.CREATE_CONTAINER, "/a", b"x", OPEN, 4),
    (Op.CREATE_TTL, "/a", b"x", OPEN, 5, Long(3_600_000)),
    (Op.SET_DATA, "/a", b"x", -1),
    (Op.SET_ACL, "/a", OPEN, -1),
    (Op.DELETE, "/a", -1),
    *((opcode, "/", False) for opcode in (Op.EXISTS, Op.GET_DATA, Op.GET_CHILDREN2)),
    *((opcode, "/") for opcode in (Op.GET_ACL, Op.SYNC, Op.GET_EPHEMERALS)),
    *((opcode, "/w", 1) for opcode in (Op.ADD_WATCH, Op.CHECK_WATCHES, Op.REMOVE_WATCHES)),
    (Op.SET_WATCHES, Long(0), [], ["/w"], []),
    multi(Op.MULTI, (Op.CHECK, "/", -1), (Op.DELETE, "/none", -1)),
    multi(Op.MULTI_READ, (Op.GET_DATA, "/", False)),
]


@pytest.fixture
def servers():
    with compare(1) as comparison:
        comparison.take(Connect(0))
        yield comparison


def send_each(servers, requests):
    for request in requests:
        servers.take(Send(0, [request]))


def test_built_in_nodes(servers):
    for credential in ("ann:secret", SUPER_CREDENTIAL):
        send_each(servers, [(Op.AUTH, 0, "digest", credential), (Op.WHO_AM_I,)])
        for path in BUILT_IN:
            reads = [
                (Op.GET_DATA, path, True),
                (Op.GET_CHILDREN2, path, True),
                (Op.GET_ACL, path),
                (Op.GET_ALL_CHILDREN_NUMBER, path),
            ]
            writes = [
                (Op.CREATE, path, None, OPEN, 0),
                (Op.SET_DATA, path, b"x", -1),
                (Op.CREATE2, f"{path}/child", None, OPEN, 0),
                (Op.DELETE, f"{path}/child", -1),
                (Op.SET_ACL, path, [(27, "world", "anyone")], -1),
                (Op.DELETE, path, -1),
            ]
            send_each(servers, (each for each in reads + writes + reads if each not in UNMATCHED))


def test_handshakes(servers):
    for read_only in (None, False, True):
        for timeout_ms in (-1, 0, 3999, 30_000, 2**31 - 1):
            servers.take(Connect(1, timeout_ms=timeout_ms, read_only=read_only))
            servers.take(Connect(1, resume=True, protocol_version=7, read_only=read_only))
            servers.take(Send(1, [(Op.CLOSE_SESSION,)], then_closed=True))
            servers.take(Connect(1, resume=True, read_only=read_only))


def test_client_from_the_future_is_turned_away(servers):
    for resume in (False, True):
        future = Zxid(servers.reference.last_position + 1)
        assert servers.take(Connect(0, resume, last_zxid=future))[0] == [CLOSED]
    assert servers.take(Connect(0, resume=True, last_zxid=Long(-5)))[0] != [CLOSED]


def test_bodies_cut_short_or_padded(servers):
    for opcode, *fields in WHOLE_REQUESTS:
        body = encode(tuple(fields), int)
        send_each(servers, ((opcode, Raw(body[:length])) for length in range(len(body))))
        send_each(servers, [(opcode, Raw(body + b"left over"))])


def test_impossible_lengths(servers):
    for length in (-2, -(2**31), 2**31 - 1, MAX_FRAME):
        requests = [
            (Op.GET_DATA, length, False),
            (Op.SET_DATA, "/", length, -1),
            (Op.CREATE, "/a", None, length, 0),
            (Op.SET_WATCHES, Long(0), length, [], []),
        ]
        send_each(servers, requests)


def test_nulls_among_watches(servers):
    for position in range(5):
        # The last two lists are addWatch by another name, and share its unmatched null path.
        for odd in (None, [""], ["relative"], ["/a/"], *([[None]] if position < 3 else [])):
            lists = [odd if each == position else [f"/w{each}"] for each in range(5)]
            probes = [(Op.REMOVE_WATCHES, f"/w{each}", 3) for each in range(5)]
            send_each(servers, [(Op.SET_WATCHES2, Long(0), *lists), *probes])


def test_any_true_byte_sets_a_watch(servers):
    send_each(servers, [(Op.GET_DATA, "/", Raw(b"\x80")), (Op.SET_DATA, "/", None, -1)])


def test_largest_request(servers):
    def set_data(frame_length):
        overhead = len(encode((0, Op.SET_DATA, "/", b"", -1), int))
        return Send(0, [(Op.SET_DATA, "/", bytes(frame_length - overhead), -1)])

    assert servers.take(set_data(MAX_FRAME))[0][0].error == 0
    assert servers.take(set_data(MAX_FRAME + 1))[0] == [CLOSED]
    servers.take(Connect(0, resume=True))
    send_each(servers, [multi(Op.MULTI_READ, *[(Op.GET_DATA, "/", False)] * 3)])


def test_odd_credentials(servers):
    for credential in (b"", b"\xff:\xfe", b"a:b", b"a:b", None):
        send_each(servers, [(Op.AUTH, 7, "digest", credential)])
        if servers.reference.connected(0):
            mine = (Op.CREATE, "/a", None, [(31, "auth", None)], 0)
            send_each(servers, [(Op.WHO_AM_I,), mine, (Op.GET_ACL, "/a"), (Op.DELETE, "/a", -1)])


@pytest.mark.parametrize("enabled", ["false", "true"])
def test_reconfig_of_a_standalone_server(enabled):
    with compare(1, {"reconfigEnabled": enabled}) as servers:
        servers.take(Connect(0))
        send_each(servers, [(Op.RECONFIG, None, "2", None, Long(-1))])
