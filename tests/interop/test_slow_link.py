"""A kazoo client that is far behind with its replies keeps its session, and so its lock."""

import contextlib
import select
import socket
import threading
import time
from collections.abc import Iterator

from kazoo.client import KazooClient

from kazoo_client import connected
from servers import PATIENCE_S, Ensemble

TIMEOUT_S = 4
VALUE_BYTES = 100_000
BYTES_PER_SECOND = 100_000
# kazoo sends one request for each reply that it reads, so many get out at once only on a long link.
LATENCY_S = 0.3


def carry(source: socket.socket, sink: socket.socket, is_fast: threading.Event) -> None:
    with contextlib.suppress(OSError):
        while True:
            if not select.select([source], [], [], 0)[0]:
                select.select([source], [], [])
                is_fast.wait(LATENCY_S)
            if not (chunk := source.recv(4096)):
                break
            sink.sendall(chunk)
            is_fast.wait(len(chunk) / BYTES_PER_SECOND)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def slow_link(address: str, is_fast: threading.Event) -> Iterator[str]:
    """Gives an address at which one connection reaches `address`, slowly until `is_fast`."""
    host, port = address.rsplit(":", 1)

    def serve(listener: socket.socket) -> None:
        with listener.accept()[0] as client, socket.create_connection((host, int(port))) as server:
            threading.Thread(target=carry, args=(client, server, is_fast), daemon=True).start()
            carry(server, client, is_fast)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_holder_behind_a_backlog_keeps_its_lock(ensemble: Ensemble) -> None:
    address, is_fast = ensemble.servers[0].address, threading.Event()
    with connected(address) as waiter, slow_link(address, is_fast) as slow_address:
        waiter.create("/value", bytes(VALUE_BYTES))
        holder = KazooClient(slow_address, timeout=TIMEOUT_S)
        holder.start(PATIENCE_S)
        try:
            changes: list[str] = []
            holder.add_listener(changes.append)
            holder.Lock("/lock").acquire()
            values = [holder.get_async("/value") for _ in range(100)]
            time.sleep(TIMEOUT_S * 2.5)
            assert not waiter.Lock("/lock").acquire(blocking=False)
            assert not values[-1].ready()
            is_fast.set()
            assert all(len(value.get(timeout=PATIENCE_S)[0]) == VALUE_BYTES for value in values)
            assert changes == []
        finally:
            is_fast.set()
            holder.stop()
            holder.close()
