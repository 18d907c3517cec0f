"""The client protocol with no validation, so that it can send what no client library would."""

import contextlib
import enum
import io
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from servers import HOST, PATIENCE_S

T = TypeVar("T")


class Op(enum.IntEnum):
    CLOSE_SESSION = -11
    ERROR = -1
    CREATE = 1
    DELETE = 2
    EXISTS = 3
    GET_DATA = 4
    SET_DATA = 5
    GET_ACL = 6
    SET_ACL = 7
    GET_CHILDREN = 8
    SYNC = 9
    PING = 11
    GET_CHILDREN2 = 12
    CHECK = 13
    MULTI = 14
    CREATE2 = 15
    RECONFIG = 16
    CHECK_WATCHES = 17
    REMOVE_WATCHES = 18
    CREATE_CONTAINER = 19
    CREATE_TTL = 21
    MULTI_READ = 22
    AUTH = 100
    SET_WATCHES = 101
    GET_EPHEMERALS = 103
    GET_ALL_CHILDREN_NUMBER = 104
    SET_WATCHES2 = 105
    ADD_WATCH = 106
    WHO_AM_I = 107

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Long:
    value: int


@dataclass(frozen=True)
class Zxid:
    """A transaction by its position in the run, since each server numbers it differently."""

    position: int


@dataclass(frozen=True)
class Raw:
    """Bytes that go out with no length before them."""

    data: bytes


# A field's Python type decides its encoding: a list is a vector, a tuple is a record, and None
# is a null string, buffer or vector. A request is a record that starts with its opcode.
Record = tuple[object, ...]


def encode(field: object, zxid_at: Callable[[int], int]) -> bytes:
    match field:
        case bool():
            return bytes([field])
        case int():
            return struct.pack(">i", field)
        case Long(value):
            return struct.pack(">q", value)
        case Zxid(position):
            return struct.pack(">q", zxid_at(position))
        case Raw(data):
            return data
        case None:
            return struct.pack(">i", -1)
        case str():
            return encode(field.encode(), zxid_at)
        case bytes():
            return struct.pack(">i", len(field)) + field
        case list():
            return encode((len(field), *field), zxid_at)
        case tuple():
            return b"".join(encode(part, zxid_at) for part in field)
    raise TypeError(f"{field!r} has no encoding")


def multi(opcode: Op, *operations: Record) -> Record:
    entries = ((operation[0], False, -1, *operation[1:]) for operation in operations)
    return (opcode, *entries, (-1, True, -1))


class Stat(NamedTuple):
    czxid: int
    mzxid: int
    ctime: int
    mtime: int
    version: int
    cversion: int
    aversion: int
    ephemeral_owner: int
    data_length: int
    num_children: int
    pzxid: int


class Reader:
    """The fields of one received frame."""

    def __init__(self, frame: bytes) -> None:
        self._stream = io.BytesIO(frame)

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f">{layout}", self._stream.read(struct.calcsize(f">{layout}")))

    def integer(self) -> int:
        return self.unpack("i")[0]

    def buffer(self) -> bytes | None:
        length = self.integer()
        return None if length == -1 else self._stream.read(length)

    def vector(self, element: Callable[[], T]) -> list[T]:
        count = self.integer()
        if count < 0:
            raise ValueError("no reply holds a null vector")
        return [element() for _ in range(count)]

    def stat(self) -> Stat:
        return Stat(*self.unpack("qqqqiiiqiiq"))

    def rest(self) -> bytes:
        return self._stream.read()


class Connection:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port), timeout=PATIENCE_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")

    def send(self, *frames: bytes) -> None:
        # A server may close before it has read everything. `receive` reports that.
        with contextlib.suppress(ConnectionError):
            self._socket.sendall(b"".join(struct.pack(">i", len(each)) + each for each in frames))

    def receive(self) -> Reader | None:
        """The next frame, or None once the server has closed the connection."""
        try:
            prefix = self._input.read(4)
        except ConnectionResetError:
            return None
        return Reader(self._input.read(int.from_bytes(prefix, "big"))) if prefix else None

    def close(self) -> None:
        self._input.close()
        self._socket.close()
