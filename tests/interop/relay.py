"""A proxy for one client, which can lose or hold back the replies to its writes."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Self

from servers import HOST

DELETE, CHILDREN, CHILDREN_2, MULTI = 2, 8, 12, 14


def frames(source: socket.socket) -> Iterator[bytes]:
    with contextlib.suppress(OSError), source.makefile("rb") as stream:
        while len(length := stream.read(4)) == 4:
            yield length + stream.read(int.from_bytes(length))


class Relay:
    """Each hook gets a request's opcode, and ends the connection by returning False."""

    def __init__(self, port: int) -> None:
        self.passes_request: Callable[[int], bool] = lambda _: True
        self.passes_reply: Callable[[int], bool] = lambda _: True
        self.requests: list[bytes] = []
        self._port = port
        self._listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self._open: list[socket.socket] = []
        self.is_cut = False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.is_cut:
                    client.close()
                    continue
                server = socket.create_connection((HOST, self._port))
                self._open += [client, server]
                opcodes: dict[int, int] = {}
                for ends in [(client, server, True), (server, client, False)]:
                    threading.Thread(target=self._pass, args=(*ends, opcodes), daemon=True).start()

    def _pass(
        self, source: socket.socket, sink: socket.socket, asks: bool, opcodes: dict[int, int]
    ) -> None:
        with contextlib.suppress(OSError):
            for count, frame in enumerate(frames(source)):
                xid, opcode = struct.unpack_from(">ii", frame, 4)
                if count and asks:
                    opcodes[xid] = opcode
                    self.requests.append(frame)
                hook = self.passes_request if asks else self.passes_reply
                if count and not hook(opcodes.get(xid, 0)):
                    break
                sink.sendall(frame)
        self._close([source, sink])

    @staticmethod
    def _close(ends: list[socket.socket]) -> None:
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def cut(self) -> None:
        self.is_cut = True
        self._close(self._open)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close([self._listener, *self._open])
        for end in [self._listener, *self._open]:
            end.close()
