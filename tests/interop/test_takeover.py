"""Ringkeeper takes the place of a running ZooKeeper ensemble, on the same files and directories."""

import contextlib
import subprocess
import threading

import pytest
from kazoo.exceptions import ConnectionLoss, NodeExistsError

from kazoo_client import connected
from migration.ensembles import contents, rkcli, succeed, switch, zookeeper
from migration.load import Load, create
from migration.session import Session
from servers import PATIENCE_S, Product, wait_until


class Writer(threading.Thread):
    """Holds a lock, and creates numbered nodes one after another."""

    def __init__(self, client):
        super().__init__(daemon=True)
        self.client, self.session, self.acknowledged = client, client.client_id[0], 0
        self.lock, self.is_wanted = client.Lock("/lock", "holder"), True
        assert self.lock.acquire()
        client.create("/written")
        self.start()

    def run(self):
        while self.is_wanted:
            with contextlib.suppress(ConnectionLoss):
                # Only this number's own lost attempt can have made the node.
                with contextlib.suppress(NodeExistsError):
                    self.client.create(f"/written/{self.acknowledged}")
                self.acknowledged += 1

    def advance(self):
        goal = self.acknowledged + 20
        wait_until(lambda: self.acknowledged >= goal, "writes to go on")

    def finish(self, ensemble):
        self.advance()
        self.is_wanted = False
        self.join(PATIENCE_S)
        assert self.client.client_id[0] == self.session
        for server in ensemble:
            with connected(server.address) as witness:
                witness.sync("/")
                assert set(map(str, range(self.acknowledged))) <= set(
                    witness.get_children("/written")
                )
                assert witness.Lock("/lock").contenders() == ["holder"]


def replace(server, is_killed):
    """With `is_killed`, Ringkeeper's first start is cut short as soon as it has imported."""
    server.kill() if is_killed else server.stop()
    switch([server], Product.RINGKEEPER)
    server.run()
    wait_until(lambda: "imported" in server.log(), "the import")
    if is_killed:
        server.kill()
        server.run()


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("leader_goes", ["first", "last"])
def test_one_member_at_a_time(leader_goes, is_killed):
    with zookeeper(3) as ensemble, connected(ensemble.connect_string, 90) as client:
        writer = Writer(client)
        order = sorted(ensemble, key=lambda it: (it.mode() == "leader") == (leader_goes == "last"))
        for server in order:
            replace(server, is_killed)
            writer.advance()
            if is_killed:
                server.kill()
                server.run()
                writer.advance()
        ensemble.start()
        writer.finish(ensemble)


def test_all_at_once_with_a_member_that_was_behind():
    with zookeeper(3) as ensemble:
        leader = next(server for server in ensemble if server.mode() == "leader")
        stale, follower = (server for server in ensemble if server is not leader)
        load = Load(leader.port, seed=3)
        load.run(1)
        stale.kill()
        load.run(1)
        before = load.sessions[0].tree()
        follower.kill()
        leader.kill()

        switch(ensemble, Product.RINGKEEPER)
        ensemble.start()
        for session, server in zip(load.sessions, ensemble, strict=True):
            assert session.connect(server.port)
            assert session.tree() == before
        session.ok(create("/after"))
        assert session.last_zxid >> 32 > before["/queue"].stat.pzxid >> 32
        ensemble.crash()
        assert Session(stale.port).tree().keys() == {*before, "/after"}


@pytest.mark.parametrize("release", ["3.4.14", None])
def test_zookeeper_starts_again_only_after_a_deliberate_return(release):
    with zookeeper(3, release) as ensemble:
        first = ensemble.servers[0]
        Session(first.port).ok(create("/before"))
        original = first.command
        for server in ensemble:
            server.stop()
        files = contents(first.data / "version-2")
        switch(ensemble, Product.RINGKEEPER)
        ensemble.start()
        Session(first.port).ok(create("/after"))
        assert "in use" in rkcli("return-to-zookeeper", first.data, "--discard-changes").stderr

        for server in ensemble:
            server.stop()
            server.command = original
            start = [*original, server.data.parent / "zoo.cfg"]
            assert subprocess.run(start, capture_output=True, timeout=PATIENCE_S).returncode != 0
            assert "--discard-changes" in rkcli("return-to-zookeeper", server.data).stderr
            succeed("return-to-zookeeper", server.data, "--discard-changes")
        assert contents(first.data / "version-2") == files
        ensemble.start()
        assert {"/before", "/after"} & Session(first.port).tree().keys() == {"/before"}
