"""`rkcli lock` and the stock locks of Curator, kazoo and go-zookeeper, all on one path."""

import contextlib
import itertools
import json
import subprocess
from collections.abc import Iterator
from typing import Any

import pytest

import contenders
from servers import PATIENCE_S, Ensemble, binary, wait_until

PATH = "/mixed"
# Long enough for a contender whose node exists to get in, if it wrongly can.
LINGER_S = 0.15
STOCK = [
    "curator mutex",
    "curator write",
    "curator read",
    "kazoo mutex",
    "kazoo write",
    "kazoo read",
    "zk",
]


class Contender:
    def __init__(self, program: contenders.Contender) -> None:
        self.program = program
        self.commands = itertools.cycle(["take", "release"])

    def step(self) -> None:
        """Asks for the lock, or releases it."""
        self.program.send(next(self.commands))

    def is_granted(self, within_s: float) -> bool:
        return "holding" in iter(lambda: self.program.answer(within_s), None)


class Line:
    """The lock's contenders. All use one server, so each sees what the others have done."""

    def __init__(self, address: str, processes: contextlib.ExitStack) -> None:
        self.address = address
        self.processes = processes

    def start(self, kind: str) -> Contender:
        library, *options = kind.split()
        job = ["sh", "-c", "read take; echo holding; read release"]
        rkcli = [binary("rkcli"), "-server", self.address, "lock", PATH, *options, "--", *job]
        stock = contenders.contender(kind, self.address, PATH)
        program = contenders.running(rkcli) if library == "rkcli" else stock
        return Contender(self.processes.enter_context(program))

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
        hand_over(line, rkcli, stock, shares=both_read and kind != "kazoo read")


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
    for kind in ["zk", "kazoo"]:
        contender = line.start(kind)
        contender.step()
        assert contender.is_granted(PATIENCE_S)
    assert line.counts() == (2, 0)
    assert "kazoo's lock and go-zookeeper's lock" in line.listing()["warning"]
