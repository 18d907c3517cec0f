"""Our Java, Python, Go and Rust locks, in the same scenarios on Ringkeeper and on ZooKeeper."""

import contextlib
import json
import subprocess
import sys
import threading

import pytest
import ringkeeper
from kazoo.exceptions import CancelledError, LockTimeout

from contenders import BUILT, contender, java_classpath
from kazoo_client import connected
from relay import CHILDREN, CHILDREN_2, DELETE, MULTI, Relay
from servers import HERE, JAVA, PATIENCE_S, Ensemble, Product, binary, wait_until

STOCK = {"java": "curator", "python": "kazoo", "go": "zk", "rust": "kazoo"}
PATH = "/deep/lock"
NODES = 3
# Long enough for a contender whose nodes exist to get in, if it wrongly can.
LINGER_S = 0.15
products = pytest.mark.parametrize("product", Product, ids=lambda product: product.value)


class Stage:
    """Two contenders of one language. The first is behind a relay, and both are reused."""

    def __init__(self, language, server, stack):
        self.language, self.server, self.stack = language, server, stack
        self.relay = stack.enter_context(Relay(server.port))
        self.first, self.second = self.start(language, self.relay.address), self.start(language)
        self.admin = stack.enter_context(connected(server.address))

    def start(self, kind, address=None):
        return self.stack.enter_context(contender(kind, address or self.server.address, PATH))

    def nodes(self):
        self.admin.sync("/")
        # The server may have removed the container.
        self.admin.ensure_path(PATH)
        return sorted(self.admin.get_children(PATH), key=lambda name: name[-10:])

    def await_nodes(self, count):
        wait_until(lambda: len(self.nodes()) == count, f"{count} nodes")

    def hand_over(self, holder, waiter):
        before = len(self.nodes())
        waiter.send("take")
        wait_until(lambda: len(self.nodes()) > before, "it to join the line")
        assert waiter.answer(LINGER_S) is None
        assert holder.ask("release") == "released"
        assert waiter.answer() == "holding"


def gives_tokens_and_names_its_holder(stage):
    assert stage.first.ask("take") == "holding"
    owner, stat = stage.admin.get(f"{PATH}/{stage.nodes()[0]}")
    assert owner.endswith(f" pid {stage.first.process.pid}".encode())
    assert stage.first.ask("token") == str(stat.czxid)
    stage.hand_over(stage.first, stage.second)
    assert int(stage.second.ask("token")) > stat.czxid
    stage.hand_over(stage.second, stage.first)
    assert stage.first.ask("release") == "released"


def takes_a_free_lock_in_one_round_trip(stage):
    has_created, has_listed = threading.Event(), threading.Event()

    def note_request(opcode):
        if opcode == MULTI:
            has_created.set()
        elif opcode in (CHILDREN, CHILDREN_2) and has_created.is_set():
            has_listed.set()
        return True

    stage.relay.passes_request = note_request
    stage.relay.passes_reply = lambda opcode: opcode != MULTI or has_listed.wait(PATIENCE_S / 6)
    assert stage.first.ask("take 5000") == "holding"
    assert stage.first.ask("release") == "released"


def leaves_no_node_when_it_gives_up(stage):
    assert stage.second.ask("take") == "holding"
    for command in ["take 0", "take 200"]:
        assert stage.first.ask(command) == "timeout"
        assert len(stage.nodes()) == NODES
    assert stage.first.ask("cancel 200") == "cancelled"
    stage.await_nodes(NODES)
    assert stage.second.ask("release") == "released"


def once(*opcodes):
    unused = threading.Semaphore()
    return lambda opcode: opcode not in opcodes or not unused.acquire(blocking=False)


def recovers_from_a_lost_reply_and_a_lost_release(stage):
    stage.relay.passes_reply = once(MULTI)
    assert stage.first.ask("take") == "holding"
    assert len(stage.nodes()) == NODES
    stage.relay.passes_request = once(MULTI, DELETE)
    stage.hand_over(stage.first, stage.second)
    assert stage.second.ask("release") == "released"


def gets_a_grant_that_came_while_it_was_away(stage):
    assert stage.second.ask("take") == "holding"
    stage.first.send("take")
    stage.await_nodes(2 * NODES)
    assert stage.first.answer(LINGER_S) is None
    stage.relay.cut()
    assert stage.second.ask("release") == "released"
    stage.relay.is_cut = False
    assert stage.first.answer() == "holding"
    assert stage.first.ask("release") == "released"


def tells_its_holder_of_a_loss(stage):
    for is_deleted in [True, False]:
        assert stage.first.ask("take") == "holding"
        stage.first.send("lost")
        assert stage.first.answer(LINGER_S) is None
        if is_deleted:
            stage.admin.delete(f"{PATH}/{stage.nodes()[0]}")
        else:
            stage.relay.cut()
        assert stage.first.answer() == "lost"
        assert is_deleted or len(stage.nodes()) == NODES, "the warning comes before the expiry"
        stage.relay.is_cut = False
        assert stage.first.ask("release") == "released"


def shares_a_path_with_readers_and_the_stock_lock(stage):
    stock = stage.start(STOCK[stage.language])
    readers = [stage.start(f"{stage.language} read") for _ in range(2)]
    assert stock.ask("take") == "holding"
    stage.hand_over(stock, stage.second)
    stage.hand_over(stage.second, readers[0])
    assert readers[1].ask("take") == "holding"
    assert readers[0].ask("release") == "released"
    stage.hand_over(readers[1], stock)
    assert stock.ask("release") == "released"


@products
@pytest.mark.parametrize("language", STOCK)
def test_scenarios(language, product):
    """One test, since starting ZooKeeper and the JVMs takes far longer than a scenario."""
    with Ensemble(1, product) as ensemble, contextlib.ExitStack() as stack:
        stage = Stage(language, ensemble.servers[0], stack)
        for scenario in [
            gives_tokens_and_names_its_holder,
            takes_a_free_lock_in_one_round_trip,
            leaves_no_node_when_it_gives_up,
            recovers_from_a_lost_reply_and_a_lost_release,
            gets_a_grant_that_came_while_it_was_away,
            tells_its_holder_of_a_loss,
            shares_a_path_with_readers_and_the_stock_lock,
        ]:
            scenario(stage)
            stage.relay.passes_request = stage.relay.passes_reply = lambda _: True
            stage.await_nodes(0)
        grants = [it for it in stage.relay.requests if b"/granted" in it and b"_c_" in it]
        assert bool(grants) == (product is Product.RINGKEEPER)


@products
def test_all_languages_count_together_while_leaders_are_killed(product, tmp_path):
    counter, rounds, times = tmp_path / "counter", 2, 40
    counter.write_text("")
    job = f"b=$(cat {counter}); sleep 0.005; echo $b $RKCLI_FENCING_TOKEN >{counter}"
    with Ensemble(3, product) as ensemble, contextlib.ExitStack() as stack:
        servers = ensemble.connect_string
        rivals = [
            stack.enter_context(contender(language, servers, PATH, COUNTER=str(counter)))
            for language in STOCK
        ]
        for rival in rivals:
            assert (rival.ask("take"), rival.ask("release")) == ("holding", "released")
        for done in range(rounds):
            for rival in rivals:
                rival.send(f"count {times}")
            rkcli = [binary("rkcli"), "-server", servers, "lock", PATH, "--", "sh", "-c", job]
            subprocess.run(rkcli, check=True)
            assert len(counter.read_text().split()) < (done + 1) * (len(rivals) * times + 1)
            ensemble.crash_leader()
            assert [rival.answer() for rival in rivals] == ["counted"] * len(rivals)
    tokens = [int(token) for token in counter.read_text().split()]
    assert len(tokens) == rounds * (len(rivals) * times + 1)
    assert tokens == sorted(set(tokens))


def test_the_examples_run():
    with Ensemble(1) as ensemble:
        for example in [
            [*JAVA, "-cp", java_classpath(), "Example"],
            [sys.executable, HERE / "../../clients/python/example.py"],
            [BUILT / "go-example"],
        ]:
            output = subprocess.check_output([*example, ensemble.connect_string], text=True)
            assert "step 2 with fencing token" in output


def test_python_has_kazoos_habits_under_a_chroot():
    with Ensemble(1) as ensemble, connected(ensemble.connect_string) as outer:
        outer.create("/jail")
        with connected(f"{ensemble.connect_string}/jail") as client:
            lock, rival = ringkeeper.Lock(client, "/l", "one"), ringkeeper.WriteLock(client, "/l")
            with lock:
                assert not lock.acquire(blocking=False) and not rival.acquire(blocking=False)
                with pytest.raises(LockTimeout):
                    rival.acquire(timeout=0.05)
                threading.Timer(0.2, lock.cancel).start()
                with pytest.raises(CancelledError):
                    lock.acquire()
                waiter = threading.Thread(target=rival.acquire)
                waiter.start()
                wait_until(lambda: len(lock.contenders()) == 2, "the waiter")
                assert outer.Lock("/jail/l").contenders()[0] == "one"
            waiter.join(PATIENCE_S)
            assert rival.is_acquired and not lock.is_acquired and not lock.release()


def test_rkcli_knows_kazoos_semaphore():
    with Ensemble(1) as ensemble, connected(ensemble.connect_string) as client:
        semaphores = [client.Semaphore("/pool", name, max_leases=2) for name in "abc"]
        assert semaphores[0].acquire() and semaphores[1].acquire()
        waiter = threading.Thread(target=semaphores[2].acquire)
        waiter.start()

        def owners():
            rkcli = [binary("rkcli"), "-server", ensemble.connect_string, "-json", "locks", "/pool"]
            [lock] = json.loads(subprocess.check_output(rkcli))["locks"]
            return sorted(holder["owner"] for holder in lock["holders"]), len(lock["waiters"])

        wait_until(lambda: owners() == (["a", "b"], 1), "two holders and a waiter")
        semaphores[0].release()
        waiter.join(PATIENCE_S)
        assert owners() == (["b", "c"], 0)
