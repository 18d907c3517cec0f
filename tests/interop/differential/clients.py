"""Several sessions on one server or cluster, driven a step at a time."""

import itertools
from dataclasses import dataclass, field

from differential.replies import Decoder, Event, Reply
from differential.wire import Connection, Long, Op, Record, Zxid, encode
from servers import Ensemble

CLOSED = "closed by the server"
# Long enough that no session expires during a run. The servers are set to allow it.
TIMEOUT_MS = 600_000


@dataclass(frozen=True)
class Send:
    """Sends requests in one write, without waiting between them."""

    client: int
    requests: list[Record]
    then_closed: bool = False


@dataclass(frozen=True)
class Connect:
    """Opens a connection in place of the client's last. `resume` asks for its last session."""

    client: int
    resume: bool = False
    timeout_ms: int = TIMEOUT_MS
    last_zxid: Zxid | Long = field(default=Zxid(0))
    protocol_version: int = 0
    read_only: bool | None = False


Step = Send | Connect
# What each client received during a step, in order.
Outcome = dict[int, list[object]]


@dataclass
class _Client:
    connection: Connection | None = None
    session_id: int = 0
    password: bytes | None = bytes(16)

    def disconnect(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None


class Clients:
    def __init__(self, ensemble: Ensemble) -> None:
        self._ports = itertools.cycle(server.port for server in ensemble)
        # One server owes a plain read every event of a write it has acknowledged. The members
        # of a cluster owe that only to a sync.
        standalone = len(ensemble.servers) == 1
        self._barrier: Record = (Op.EXISTS, "/none", False) if standalone else (Op.SYNC, "/")
        self._clients: dict[int, _Client] = {}
        self._xids = itertools.count(1)
        self._decoder = Decoder()

    def close(self) -> None:
        for client in self._clients.values():
            client.disconnect()

    def connected(self, client: int) -> bool:
        return client in self._clients and self._clients[client].connection is not None

    @property
    def last_position(self) -> int:
        return self._decoder.last_position

    def take(self, step: Step) -> Outcome:
        """Takes the step, and collects all that it caused on every connection."""
        client = self._clients.setdefault(step.client, _Client())
        own = self._send(client, step) if isinstance(step, Send) else self._connect(client, step)
        outcome = self._collect_events()
        outcome[step.client] = own + outcome.get(step.client, [])
        if isinstance(step, Send) and step.requests[-1][0] == Op.CLOSE_SESSION:
            # A session's ephemerals go in no set order.
            return {number: _sort_events(messages) for number, messages in outcome.items()}
        return outcome

    def _collect_events(self) -> Outcome:
        listeners = {number: each for number, each in self._clients.items() if each.connection}
        for client in listeners.values():
            self._write(client, [self._barrier])
        outcome = {}
        for number, client in listeners.items():
            messages = self._read(client, self._barrier[0])
            if isinstance(last := messages[-1], Reply):
                messages[-1] = f"at zxid {last.zxid}"
            outcome[number] = messages
        return outcome

    def _send(self, client: _Client, step: Send) -> list[object]:
        self._write(client, step.requests)
        messages = [each for request in step.requests for each in self._read(client, request[0])]
        return messages + (self._read(client, None) if step.then_closed else [])

    def _write(self, client: _Client, requests: list[Record]) -> None:
        assert client.connection
        frames = (encode((next(self._xids), each), self._decoder.zxid_at) for each in requests)
        client.connection.send(*frames)

    def _read(self, client: _Client, opcode: object) -> list[object]:
        """Any events, and then a reply or the end of the connection."""
        messages: list[object] = []
        while client.connection and (frame := client.connection.receive()):
            messages.append(self._decoder.message(frame, opcode))
            if isinstance(messages[-1], Reply):
                return messages
        client.disconnect()
        return [*messages, CLOSED]

    def _connect(self, client: _Client, step: Connect) -> list[object]:
        client.disconnect()
        client.connection = Connection(next(self._ports))
        session = (Long(client.session_id if step.resume else 0), client.password)
        flag = () if step.read_only is None else (step.read_only,)
        request = (step.protocol_version, step.last_zxid, step.timeout_ms, session, flag)
        client.connection.send(encode(request, self._decoder.zxid_at))
        reply = client.connection.receive()
        if reply is None:
            client.disconnect()
            return [CLOSED]
        version, timeout_ms, session_id = reply.unpack("iiq")
        password = reply.buffer()
        number = self._decoder.session_number(session_id)
        if session_id == 0:
            return [(version, timeout_ms, password, reply.rest()), *self._read(client, None)]
        client.session_id, client.password = session_id, password
        return [(version, timeout_ms, number, len(password or b""), reply.rest())]


def _sort_events(messages: list[object]) -> list[object]:
    runs = itertools.groupby(messages, key=lambda message: isinstance(message, Event))
    return [each for events, run in runs for each in (sorted(run, key=repr) if events else run)]
