"""Data that real ZooKeeper releases wrote under load moves to Ringkeeper, and back."""

import shutil

import pytest

from differential.wire import Op
from kazoo_client import connected
from migration.ensembles import contents, rkcli, succeed, switch, zookeeper
from migration.load import EPHEMERAL, SEQUENTIAL, Load, create, create_container, create_ttl
from migration.session import Session
from servers import SUPER_CREDENTIAL, Product, wait_until

NO_NODE = -101


def in_order(data, prefix):
    files = (data / "version-2").glob(f"{prefix}.*")
    return sorted(files, key=lambda path: int(path.name.split(".")[1], 16))


def exists(session, path):
    session.send([(Op.EXISTS, path, False)])
    return session.receive()[0] != NO_NODE


@pytest.mark.parametrize(
    ("release", "compression"),
    [("3.4.14", ""), ("3.6.4", "gz"), ("3.8.4", "snappy"), (None, "")],
)
def test_an_import_holds_the_whole_tree_and_its_sessions(release, compression, tmp_path):
    is_old = release == "3.4.14"
    with zookeeper(release=release, **{"snapshot.compression.method": compression}) as ensemble:
        (server,) = ensemble
        load = Load(server.port, seed=1, has_extensions=not is_old)
        load.run(3)
        load.close_one_session()
        load.run(3)
        before = load.sessions[0].tree()
        server.kill()

        old = server.data.rename(tmp_path / "old")
        files = contents(old)
        report = succeed("import-zookeeper", old, server.data)
        assert contents(old) == files
        assert (report["nodes"], report["sessions"]) == (len(before) + 1, 2)
        assert report["lastZxid"] == hex(load.sessions[0].last_zxid)
        assert report["digestChecked"] != is_old

        # Each older snapshot, fuzzy in its own way, leads to the same state.
        snapshots = in_order(old, "snapshot")
        assert len(snapshots) > 1
        for snapshot in reversed(snapshots):
            assert snapshot.name.endswith(compression)
            snapshot.unlink()
            again = succeed("import-zookeeper", old, tmp_path / snapshot.name)
            assert again["state"] == report["state"]

        switch(ensemble, Product.RINGKEEPER)
        ensemble.start()
        assert all(session.connect(server.port) for session in load.sessions)
        session = load.sessions[0]
        assert session.tree() == before
        next_item = session.ok(create("/queue/item-", b"", SEQUENTIAL)).buffer()
        assert next_item == b"/queue/item-%010d" % before["/queue"].stat.num_children
        assert session.last_zxid >> 32 > 0


def test_a_server_killed_in_mid_write_loses_nothing_and_damage_is_named(tmp_path):
    with zookeeper() as ensemble:
        (server,) = ensemble
        load = Load(server.port, seed=2)
        load.run(4)
        load.send()
        load.sessions[0].receive()
        server.kill()
        old = shutil.copytree(server.data, tmp_path / "old")
        # ZooKeeper sometimes cannot load a snapshot that it took while ACLs changed, so it
        # replays its logs from the first snapshot, which is empty.
        for snapshot in in_order(server.data, "snapshot")[1:]:
            snapshot.unlink()
        ensemble.start()
        recovered = Session(server.port).tree()
        server.kill()

        logs = tmp_path / "logs" / "version-2"
        logs.mkdir(parents=True)
        for log in in_order(old, "log"):
            log.rename(logs / log.name)
        assert "--log-dir" in rkcli("import-zookeeper", old, tmp_path / "new").stderr
        shutil.rmtree(server.data)
        assert succeed("import-zookeeper", old, server.data, "--log-dir", logs)["digestChecked"]
        switch(ensemble, Product.RINGKEEPER)
        ensemble.start()
        assert Session(server.port).tree() == recovered

    def assert_refused(named):
        done = rkcli("import-zookeeper", old, tmp_path / "new", "--log-dir", logs)
        assert done.returncode == 1
        assert f"{named} " in done.stderr.splitlines()[-1]
        assert sorted(path.name for path in tmp_path.iterdir()) == ["logs", "old"]

    for snapshot in in_order(old, "snapshot")[1:]:
        snapshot.unlink()
    first, second, third, *_ = in_order(logs.parent, "log")
    second.unlink()
    assert_refused(third)
    with first.open("r+b") as file:
        file.seek(100)
        file.write(bytes(4096))
    assert_refused(first)


def test_clients_keep_their_locks_when_ringkeeper_starts_in_zookeepers_place():
    with zookeeper() as ensemble, connected(ensemble.connect_string) as holder:
        (server,) = ensemble
        lock, session_id = holder.Lock("/lock", "holder"), holder.client_id[0]
        assert lock.acquire()
        gone = Session(server.port, timeout_ms=6000)
        gone.ok(create("/gone", b"", EPHEMERAL), create_ttl("/short", 1))
        gone.ok(create_ttl("/long", 3_600_000), create_container("/box"), create("/box/last"))
        server.kill()
        files = contents(server.data / "version-2")

        flags = ["-Dznode.container.checkIntervalMs=100", "-Dzookeeper.extendedTypesEnabled=false"]
        switch(ensemble, Product.RINGKEEPER, *flags)
        ensemble.start()
        witness = Session(server.port)
        assert exists(witness, "/gone")
        assert holder.retry(lock.contenders) == ["holder"]
        assert holder.client_id[0] == session_id
        witness.ok((Op.DELETE, "/box/last", -1))
        ending = ["/gone", "/short", "/box"]
        wait_until(lambda: not any(exists(witness, path) for path in ending), f"{ending} to go")

        # The second start must not import again.
        ensemble.crash()
        assert witness.connect(server.port)
        assert [exists(witness, path) for path in ["/long", "/gone"]] == [True, False]
        assert holder.retry(lock.contenders) == ["holder"]
        assert contents(server.data / "version-2") == files


def test_zookeeper_starts_from_an_export(tmp_path):
    with zookeeper() as ensemble:
        (server,) = ensemble
        veteran = Session(server.port)
        veteran.ok(create("/veteran", b"", EPHEMERAL))
        server.kill()
        switch(ensemble, Product.RINGKEEPER)
        ensemble.start()
        load = Load(server.port, seed=4)
        load.run(3)
        before = load.sessions[0].tree()
        auth = f"digest:{SUPER_CREDENTIAL}"
        backup = succeed("-server", server.address, "-auth", auth, "backup", tmp_path / "backup")
        assert backup["nodes"] == len(before) + 1
        server.kill()

        old = server.data.rename(tmp_path / "old")
        assert succeed("export-zookeeper", old, server.data)["ttlNodes"] > 0
        switch(ensemble, Product.ZOOKEEPER)
        ensemble.start()
        assert veteran.connect(server.port)
        assert veteran.tree() == before
        assert not load.sessions[0].connect(server.port)
        veteran.ok(create("/after"))
        assert veteran.last_zxid > load.sessions[0].last_zxid

        # ZooKeeper's own digest now covers all that the export held.
        server.kill()
        assert succeed("import-zookeeper", server.data, tmp_path / "again")["digestChecked"]
