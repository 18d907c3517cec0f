"""`rkcli lock` and the stock locks of Curator, kazoo and go-zookeeper, all on one path."""

import contextlib
import json
import os
import select
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import pytest

from servers import (
    HERE,
    JAVA,
    PATIENCE_S,
    TARGET,
    Ensemble,
    binary,
    wait_until,
    zookeeper_classpath,
)

BUILT = TARGET / "interop"
PATH = "/mixed"
# Long enough for a contender whose node exists to get in, if it wrongly can.
LINGER_S = 0.15
STOCK = [
    "curator mutex",
    "curator write",
    "curator read",
    "kazoo Lock",
    "kazoo WriteLock",
    "kazoo ReadLock",
    "go",
]


def command_of(kind: str, address: str) -> list[str]:
    library, *arguments = kind.split()
    if library == "curator":
        jars = subprocess.check_output([HERE / "maven-classpath", "java"], text=True)
        classpath = f"{BUILT / 'classes'}:{zookeeper_classpath()}:{jars}"
        return [*JAVA, "-cp", classpath, "LockContender", *arguments]
    if library == "kazoo":
        return [sys.executable, str(HERE / "kazoo_contender.py"), *arguments]
    if library == "go":
        return [str(BUILT / "go-client")]
    job = ["sh", "-c", "read take; echo holding; read release"]
    return [binary("rkcli"), "-server", address, "lock", PATH, *arguments, "--", *job]


class Contender:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process

    def step(self) -> None:
        """Asks for the lock, or releases it."""
        self.process.stdin.write(b"\n")

    def is_granted(self, within_s: float) -> bool:
        while select.select([self.process.stdout], [], [], within_s)[0]:
            line = self.process.stdout.readline()
            assert line, f"{self.process.args} ended"
            if line == b"holding\n":
                return True
        return False


class Line:
    """The lock's contenders. All use one server, so each sees what the others have done."""

    def __init__(self, address: str, processes: contextlib.ExitStack) -> None:
        self.address = address
        self.processes = processes

    def start(self, kind: str) -> Contender:
        environment = {**os.environ, "SERVERS": self.address, "LOCK_PATH": PATH}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process = subprocess.Popen(command_of(kind, self.address), env=environment, **pipes)
        self.processes.enter_context(process)
        self.processes.callback(process.terminate)
        return Contender(process)

    def listing(self) -> dict[str, Any]:
        report = subprocess.check_output(
            [binary("rkcli"), "-server", self.address, "-json", "locks"]
        )
        return next(iter(json.loads(report)["locks"]), {"holders": [], "waiters": []})

    def counts(self) -> tuple[int, int]:
        listing = self.listing()
        return len(listing["holders"]), len(listing["waiters"])

    def await_counts(self, holders: int, waiters: int) -> None:
        wait_until(lambda: self.counts() == (holders, waiters), f"{holders} + {waiters} contenders")


@pytest.fixture
def line() -> Iterator[Line]:
    # The names decide, and those do not depend on the number of servers.
    with Ensemble(1) as ensemble, contextlib.ExitStack() as processes:
        yield Line(ensemble.servers[0].address, processes)


def hand_over(line: Line, holder: Contender, follower: Contender, *, shares: bool) -> None:
    follower.step()
    line.await_counts(*((2, 0) if shares else (1, 1)))
    assert line.listing()["warning"] is None
    assert follower.is_granted(PATIENCE_S if shares else LINGER_S) == shares
    holder.step()
    assert shares or follower.is_granted(PATIENCE_S)
    line.await_counts(1, 0)


@pytest.mark.parametrize("kind", STOCK)
def test_each_waits_for_the_other(line: Line, kind: str) -> None:
    stock = line.start(kind)
    stock.step()
    assert stock.is_granted(PATIENCE_S)
    for option in ["", "--write", "--shared"]:
        both_read = option == "--shared" and "read" in kind.lower()
        rkcli = line.start(f"rkcli {option}")
        hand_over(line, stock, rkcli, shares=both_read)
        # The node that keeps kazoo's plain Lock out makes its readers wait too.
        hand_over(line, rkcli, stock, shares=both_read and kind != "kazoo ReadLock")


def test_a_mixed_queue_drains_in_order(line: Line) -> None:
    kinds = [kind for stock in STOCK for kind in ("rkcli", stock)]
    queue = []
    for kind in kinds:
        queue.append(line.start(kind))
        queue[-1].step()
        line.await_counts(1, len(queue) - 1)
    assert "ignore each other" in line.listing()["warning"]
    while queue:
        holder = queue.pop(0)
        assert holder.is_granted(PATIENCE_S)
        assert not any(waiter.is_granted(LINGER_S) for waiter in queue[:1])
        assert not any(waiter.is_granted(0) for waiter in queue)
        holder.step()


def test_two_holders_that_ignore_each_other_are_shown_as_such(line: Line) -> None:
    for kind in ["go", "kazoo Lock"]:
        contender = line.start(kind)
        contender.step()
        assert contender.is_granted(PATIENCE_S)
    assert line.counts() == (2, 0)
    assert "kazoo's lock and go-zookeeper's lock" in line.listing()["warning"]
