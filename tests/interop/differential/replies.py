"""Decodes replies into values that are equal whenever two servers behaved alike."""

import itertools
import time
from typing import NamedTuple

from differential.wire import Op, Reader, Stat

NOTIFICATION_XID = -1
PLAUSIBLE_TIME = 1


class Reply(NamedTuple):
    xid: int
    zxid: int
    error: int
    body: object
    surplus: bytes


class Event(NamedTuple):
    zxid: int
    kind: int
    state: int
    path: bytes | None


class Decoder:
    """Replaces what one server is free to choose: epochs, session ids, times and set orders."""

    def __init__(self) -> None:
        self.last_position = 0
        self._epoch_starts: dict[int, int] = {}
        self._session_numbers = {0: 0}
        self._times = {0: 0}
        self._started_ms = time.time_ns() // 1_000_000

    def session_number(self, session_id: int) -> int:
        return self._session_numbers.setdefault(session_id, len(self._session_numbers))

    def zxid_at(self, position: int) -> int:
        for epoch, start in reversed(self._epoch_starts.items()):
            if position > start:
                return (epoch << 32) + position - start
        return position

    def _position(self, zxid: int) -> int:
        if zxid <= 0:
            return zxid
        epoch, counter = divmod(zxid, 1 << 32)
        position = self._epoch_starts.setdefault(epoch, self.last_position) + counter
        self.last_position = max(self.last_position, position)
        return position

    def _time(self, zxid: int, time_ms: int) -> int:
        """A time must fall within the run, and be the same wherever its transaction shows."""
        in_run = self._started_ms <= time_ms <= time.time_ns() // 1_000_000
        return (
            PLAUSIBLE_TIME
            if in_run and self._times.setdefault(zxid, time_ms) == time_ms
            else time_ms
        )

    def message(self, frame: Reader, awaited_opcode: object) -> Reply | Event:
        xid, zxid, error = frame.unpack("iqi")
        position = self._position(zxid)
        if xid == NOTIFICATION_XID:
            return Event(position, frame.integer(), frame.integer(), frame.buffer())
        # Clients never read the body of an error.
        if error:
            return Reply(xid, position, error, None, b"")
        return Reply(xid, position, error, self._body(frame, awaited_opcode), frame.rest())

    def _body(self, frame: Reader, opcode: object) -> object:
        match opcode:
            case Op.CREATE | Op.SYNC:
                return frame.buffer()
            case Op.CREATE2 | Op.CREATE_CONTAINER | Op.CREATE_TTL | Op.GET_DATA | Op.RECONFIG:
                return frame.buffer(), self._stat(frame)
            case Op.EXISTS | Op.SET_DATA | Op.SET_ACL:
                return self._stat(frame)
            case Op.GET_ACL:
                return _acl(frame), self._stat(frame)
            case Op.GET_CHILDREN | Op.GET_EPHEMERALS:
                return sorted(frame.vector(frame.buffer), key=repr)
            case Op.GET_CHILDREN2:
                return self._body(frame, Op.GET_CHILDREN), self._stat(frame)
            case Op.GET_ALL_CHILDREN_NUMBER | Op.ADD_WATCH | Op.ERROR:
                return frame.integer()
            case Op.WHO_AM_I:
                return sorted(frame.vector(lambda: (frame.buffer(), frame.buffer())), key=repr)
            case Op.MULTI | Op.MULTI_READ:
                headers = iter(lambda: frame.unpack("i?i"), (-1, True, -1))
                return [(*header, self._body(frame, header[0])) for header in headers]
        return None

    def _stat(self, frame: Reader) -> Stat:
        stat = frame.stat()
        return stat._replace(
            czxid=self._position(stat.czxid),
            mzxid=self._position(stat.mzxid),
            pzxid=self._position(stat.pzxid),
            ctime=self._time(stat.czxid, stat.ctime),
            mtime=self._time(stat.mzxid, stat.mtime),
            ephemeral_owner=self.session_number(stat.ephemeral_owner),
        )


def _acl(frame: Reader) -> list[object]:
    """Keeps the order, except within a run of entries that one `auth` entry could have become."""
    entries = frame.vector(lambda: (frame.integer(), frame.buffer(), frame.buffer()))
    runs = itertools.groupby(entries, key=lambda entry: entry[:2])
    return [entry for _, run in runs for entry in sorted(run, key=repr)]
