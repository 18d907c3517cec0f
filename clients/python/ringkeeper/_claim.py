"""One place in a lock's line, from its create to its delete."""

from __future__ import annotations

import re
import threading
import uuid
from collections.abc import Sequence
from typing import Any

from kazoo.client import KazooClient
from kazoo.exceptions import (
    ConnectionClosedError,
    ConnectionLoss,
    KazooException,
    NoNodeError,
    OperationTimeoutError,
    RolledBackError,
    SessionExpiredError,
    SessionMovedError,
)
from kazoo.protocol.states import EventType, KazooState, WatchedEvent

from ringkeeper._patience import GRACE_S, POLL_S, Patience

MARKERS = ("lock-", "latch-", "__READ__", "__WRIT__", "__lock__", "__rlock__")
READER = re.compile(r"(also-read-lock-|also-read-__lock__|__READ__|__rlock__)\d{10}$")
# It exists only on a server that knows `granted`.
PROBE = "/lock-9999999999/granted"
LAST_NUMBER = 2**31 - 1
# After these a request may or may not have taken effect. ConnectionClosedError is final.
INTERRUPTED = (ConnectionLoss, OperationTimeoutError, SessionExpiredError, SessionMovedError)


def number_of(name: str) -> int:
    return int(name[-10:])


def line_up(children: Sequence[str], extra_markers: Sequence[str]) -> list[str]:
    """The nodes of contenders, in order of arrival."""
    markers = (*MARKERS, *extra_markers)
    line = [name for name in children if name[:-10].endswith(markers) and name[-10:].isdecimal()]
    return sorted(line, key=number_of)


def raise_first_error(results: Sequence[object]) -> None:
    for result in results:
        if isinstance(result, Exception) and not isinstance(result, RolledBackError):
            raise result


class Claim:
    """A node for each library's kind of name, all made in one transaction."""

    def __init__(self, client: KazooClient, path: str, patience: Patience) -> None:
        self.lost: threading.Event = client.handler.event_object()
        self.nodes: list[str] = []
        self._client = client
        self._path = path
        self._patience = patience
        self._id = f"_c_{uuid.uuid4()}-"
        self._own: Any = None
        self._has_grants = False
        self._is_granted = False
        self._is_held = False
        self._breaks = 0
        client.add_listener(self._note_state)

    def _path_of(self, name: str) -> str:
        return f"{self._path.rstrip('/')}/{name}"

    def _note_state(self, state: str) -> None:
        if state != KazooState.CONNECTED:
            self._breaks += 1
            if self._is_held:
                self.lost.set()
        self._patience.news.set()

    def _note_event(self, event: WatchedEvent) -> None:
        if event.type == EventType.CREATED:
            self._is_granted = True
        self._patience.news.set()

    def _watch_own(self) -> None:
        """Also fetches the fencing token, and makes nobody wait for that."""

        def note_event(event: WatchedEvent) -> None:
            if event.type == EventType.DELETED:
                self.lost.set()
            elif event.type == EventType.CHANGED:
                self._watch_own()

        def note_reply(request: Any) -> None:
            if isinstance(request.exception, NoNodeError):
                self.lost.set()

        self._own = self._client.get_async(self._path_of(self.nodes[0]), note_event)
        self._own.rawlink(note_reply)

    def token(self) -> int:
        while True:
            try:
                return int(self._own.get()[1].czxid)
            except ConnectionLoss:
                self._watch_own()

    def _look(self) -> tuple[Any, Any]:
        return self._client.get_children_async(self._path), self._client.exists_async(PROBE)

    def contend(
        self, markers: Sequence[str], data: bytes, extra_markers: Sequence[str], *, ephemeral: bool
    ) -> bool:
        """Joins the line and waits for its turn. Returns False if its nodes have been deleted."""
        reply, breaks, creates = self._patience.reply, self._breaks, self._client.transaction()
        for marker in markers:
            creates.create(self._path_of(self._id + marker), data, None, ephemeral, sequence=True)
        created, look = creates.commit_async(), self._look()
        raise_first_error(reply(created))
        self.nodes = [path.rpartition("/")[2] for path in created.get()]
        if number_of(self.nodes[-1]) >= LAST_NUMBER:
            raise KazooException(
                f"{self._path} has used up its numbers; delete it while it is idle"
            )
        self._watch_own()
        while True:
            try:
                line = line_up(reply(look[0]), extra_markers)
                if not set(self.nodes) <= set(line):
                    return False
                # The server would not wait for names that it does not know.
                self._has_grants = bool(reply(look[1])) and ephemeral and not extra_markers
                # In this order, so that a break is either seen here or reported as a loss.
                self._is_held = self._await_turn(line, breaks)
                if self._is_held and breaks == self._breaks:
                    return True
            except ConnectionLoss:
                pass
            self._is_held = False
            self._patience.check(GRACE_S)
            self.lost.clear()
            if breaks != self._breaks:
                # kazoo restores no watch.
                breaks = self._breaks
                self._watch_own()
            look = self._look()

    def _await_turn(self, line: list[str], breaks: int) -> bool:
        """Returns False if it must look at the line again."""
        ahead = line[: line.index(self.nodes[0])]
        if READER.search(self.nodes[0]):
            ahead = [name for name in ahead if not READER.search(name)]
        if not ahead:
            return True
        patience = self._patience
        patience.check()
        patience.news.clear()
        self._is_granted = False
        if self._has_grants:
            granted = self._path_of(f"{self.nodes[0]}/granted")
            if patience.reply(self._client.exists_async(granted, self._note_event)):
                return True
        else:
            try:
                patience.reply(self._client.get_async(self._path_of(ahead[-1]), self._note_event))
            except NoNodeError:
                return False
        if breaks == self._breaks:
            patience.await_news()
        return self._is_granted

    def release(self) -> None:
        """Deletes the nodes. If no server answers in time, that goes on in the background."""
        paths = [self._path_of(name) for name in self.nodes]
        if self._has_grants:
            # The next in line is told as these arrive.
            requests = [self._client.delete_async(f"{path}/granted") for path in paths]
        else:
            deletes = self._client.transaction()
            for path in paths:
                deletes.delete(path)
            requests = [deletes.commit_async()]
        self._client.remove_listener(self._note_state)
        self.lost.set()
        requests[-1].wait(GRACE_S)
        if not all(request.successful() for request in requests) or not (
            self._has_grants or all(result is True for result in requests[0].get())
        ):
            self.discard()

    def discard(self) -> None:
        """As `release`, but it finds the nodes by their names, since a reply may have been lost."""
        self._client.remove_listener(self._note_state)
        done = self._client.handler.async_result()
        self._client.handler.spawn(self._sweep, done)
        done.wait(GRACE_S if self._client.connected else 0)
        if done.exception is not None:
            raise done.exception

    def _sweep(self, done: Any) -> None:
        while not done.ready():
            try:
                # A new connection may be to a server that has not applied the create yet.
                self._client.sync(self._path)
                left = [n for n in self._client.get_children(self._path) if n.startswith(self._id)]
                deletes = self._client.transaction()
                for name in left:
                    deletes.delete(self._path_of(name))
                results = deletes.commit() if left else []
                if not any(isinstance(result, NoNodeError) for result in results):
                    raise_first_error(results)
                    done.set()
            except (NoNodeError, ConnectionClosedError):
                done.set()
            except INTERRUPTED:
                self._client.handler.sleep_func(POLL_S)
            except KazooException as error:
                done.set_exception(error)
