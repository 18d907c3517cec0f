"""The locks, with the methods of kazoo's."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence

from kazoo.client import KazooClient
from kazoo.exceptions import ConnectionClosedError, LockTimeout, NoNodeError

from ringkeeper._claim import INTERRUPTED, Claim, line_up
from ringkeeper._patience import GRACE_S, Patience


class Lock:
    """A lock that is granted in order of arrival, and is not re-entrant. Threads may share it.

    It excludes the locks of kazoo, Curator and go-zookeeper on the same path, and they exclude it.
    `identifier` is what `rkcli locks` shows as the owner, by default the host and the process.
    """

    _MARKERS = ("lock-", "also-__WRIT__", "also-__lock__")

    def __init__(
        self,
        client: KazooClient,
        path: str,
        identifier: str | None = None,
        extra_lock_patterns: Sequence[str] = (),
    ) -> None:
        self.client = client
        self.path = path
        self.identifier = identifier
        self._extra_markers = tuple(extra_lock_patterns)
        self._in_use = client.handler.lock_object()
        self._attempts: set[Patience] = set()
        self._claim: Claim | None = None

    @property
    def is_acquired(self) -> bool:
        return self._claim is not None

    @property
    def node(self) -> str | None:
        """The name of the holder's first node."""
        return self._claim.nodes[0] if self._claim else None

    @property
    def token(self) -> int:
        """A fencing token, above that of every earlier holder that this one excludes."""
        return self._held().token()

    @property
    def lost(self) -> threading.Event:
        """Is set when the holder must stop: its connection has broken, or its node has gone."""
        return self._held().lost

    def _held(self) -> Claim:
        if self._claim is None:
            raise RuntimeError(f"the lock {self.path} is not held; acquire it first")
        return self._claim

    def acquire(
        self, blocking: bool = True, timeout: float | None = None, ephemeral: bool = True
    ) -> bool:
        """Waits for the lock, or raises `LockTimeout`. Unless `blocking`, it tries once."""
        patience = Patience(self.client, self.path, timeout if blocking else 0)
        self._attempts.add(patience)
        try:
            while not self._in_use.acquire(False):
                if self._in_use.acquire(timeout=patience.check()):
                    break
            with _undone_on_error(self._in_use.release):
                self._claim = self._contend(patience, ephemeral)
        except LockTimeout:
            if blocking:
                raise
            return False
        finally:
            self._attempts.discard(patience)
        return True

    def _contend(self, patience: Patience, ephemeral: bool) -> Claim:
        data = str(self.identifier or f"{socket.gethostname()} pid {os.getpid()}").encode()
        lacks_path = False
        while True:
            claim = Claim(self.client, self.path, patience)
            with _undone_on_error(claim.discard):
                try:
                    if lacks_path:
                        patience.reply(self.client.ensure_path_async(self.path))
                    if claim.contend(self._MARKERS, data, self._extra_markers, ephemeral=ephemeral):
                        return claim
                except NoNodeError:
                    lacks_path = True
                except ConnectionClosedError:
                    raise
                except INTERRUPTED:
                    self.client.handler.sleep_func(patience.check(GRACE_S))
            claim.discard()

    def cancel(self) -> None:
        """Makes each `acquire` that is under way raise `CancelledError`."""
        for patience in list(self._attempts):
            patience.cancel()

    def release(self) -> bool:
        """Returns whether it was held."""
        claim, self._claim = self._claim, None
        if claim is None:
            return False
        try:
            claim.release()
        finally:
            self._in_use.release()
        return True

    def contenders(self) -> list[str]:
        """The identifiers of the holders and the waiters, in order."""
        identifiers = []
        with contextlib.suppress(NoNodeError):
            for name in line_up(self.client.get_children(self.path), self._extra_markers):
                with contextlib.suppress(NoNodeError):
                    if "-also-" not in name:
                        data, _ = self.client.get(f"{self.path}/{name}")
                        identifiers.append((data or b"").decode())
        return identifiers

    def __enter__(self) -> Lock:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class WriteLock(Lock):
    """The exclusive side of a read/write lock."""

    _MARKERS = ("__WRIT__", "also-lock-", "also-__lock__")


class ReadLock(Lock):
    """The shared side of a read/write lock. It waits only for earlier writers."""

    _MARKERS = ("__READ__", "also-read-lock-", "also-read-__lock__")


@contextlib.contextmanager
def _undone_on_error(undo: Callable[[], None]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        undo()
        raise
