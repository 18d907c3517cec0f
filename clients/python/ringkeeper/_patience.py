"""How long one attempt to take a lock may wait."""

from __future__ import annotations

import math
import threading
import time
from typing import Any

from kazoo.client import KazooClient
from kazoo.exceptions import CancelledError, LockTimeout

# How long after its timeout an attempt still waits for a reply, so that a timeout of 0 tries once.
GRACE_S = 2.0
# Neither a reply nor another thread's release can wake it for a cancellation, so it looks.
POLL_S = 0.1


class Patience:
    """Each wait raises `LockTimeout` or `CancelledError` when the attempt is over."""

    def __init__(self, client: KazooClient, path: str, timeout: float | None) -> None:
        self.news: threading.Event = client.handler.event_object()
        self._path = path
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._is_cancelled = False

    def cancel(self) -> None:
        self._is_cancelled = True
        self.news.set()

    def check(self, grace: float = 0) -> float:
        """Returns how long to wait before the next check."""
        if self._is_cancelled:
            raise CancelledError
        left = self._deadline + grace - time.monotonic()
        if left <= 0:
            raise LockTimeout(f"timed out waiting for the lock {self._path}")
        return min(left, POLL_S)

    def reply(self, request: Any) -> Any:
        while not request.ready():
            request.wait(self.check(GRACE_S))
        return request.get()

    def await_news(self) -> None:
        while not self.news.wait(self.check()):
            pass
