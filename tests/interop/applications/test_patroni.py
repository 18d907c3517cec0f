"""Three PostgreSQL servers under Debian's Patroni, with synchronous replication."""

import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from applications.nodes import owners, read_json
from applications.programs import PATIENCE_S, output_of
from servers import HOST

MEMBERS = ("one", "two", "three")
SCOPE = "/service/shop"
# PostgreSQL refuses to run as root.
USER = "postgres" if os.geteuid() == 0 else None
PASSWORD = secrets.token_hex()
POLICY = {
    "ttl": 30,
    "loop_wait": 2,
    "retry_timeout": 14,
    "synchronous_mode": True,
    "postgresql": {"use_pg_rewind": True, "parameters": {"shared_buffers": "16MB"}},
}


class Member:
    """A Patroni process and the PostgreSQL that it runs."""

    def __init__(self, name, ensemble, daemons, free_port):
        self.bin = Path(output_of(["pg_config", "--bindir"]).strip())
        self.data = daemons.directory / name
        self.port = free_port()
        api, address = f"{HOST}:{free_port()}", f"{HOST}:{self.port}"
        settings = {
            "scope": "shop",
            "name": name,
            "zookeeper": {"hosts": [server.address for server in ensemble]},
            "restapi": {"listen": api, "connect_address": api},
            "watchdog": {"mode": "off"},
            "bootstrap": {"dcs": POLICY, "initdb": ["data-checksums", "no-sync"]},
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "bin_dir": str(self.bin),
                "data_dir": str(self.data),
                "pgpass": f"{self.data}.pgpass",
                "parameters": {"unix_socket_directories": ""},
                "basebackup": {"checkpoint": "fast"},
                "pg_hba": [f"host {what} all {HOST}/32 md5" for what in ("all", "replication")],
                "authentication": {
                    "superuser": {"username": "postgres", "password": PASSWORD},
                    "replication": {"username": "replicator", "password": PASSWORD},
                },
            },
        }
        # JSON is YAML.
        file = daemons.directory / f"{name}.yml"
        file.write_text(json.dumps(settings))
        self.patroni = daemons.start(name, ["patroni", str(file)], USER)

    def run(self, program, *arguments):
        return subprocess.run(
            [self.bin / program, *arguments],
            user=USER,
            cwd=self.data.parent,
            env={**os.environ, "PGPASSWORD": PASSWORD},
            stdout=subprocess.PIPE,
            text=True,
            timeout=PATIENCE_S,
        )

    def sql(self, statement):
        """What psql prints, which is nothing if the statement or the connection fails."""
        target = f"host={HOST} port={self.port} user=postgres"
        return self.run("psql", "-XAt", "--command", statement, target).stdout.strip()

    def crash(self):
        self.patroni.kill()
        self.run("pg_ctl", "stop", "--mode=immediate", "--pgdata", self.data)


@pytest.fixture
def members(ensemble, daemons, free_port):
    if USER:
        shutil.chown(daemons.directory, USER)
    started = {}
    try:
        for name in MEMBERS:
            started[name] = Member(name, ensemble, daemons, free_port)
        yield started
    finally:
        # PostgreSQL outlives its Patroni.
        for member in started.values():
            member.crash()


def test_patroni(ensemble, client, daemons, members):
    def synchronous_pair():
        state = read_json(client, f"{SCOPE}/sync")
        return state.get("sync_standby") and (state["leader"], state["sync_standby"])

    def insert(name, number):
        writable = members[name].sql
        daemons.wait_for(lambda: writable("select pg_is_in_recovery()") == "f", f"{name} to lead")
        assert client.get(f"{SCOPE}/leader")[0].decode() == name
        assert writable(f"insert into orders values ({number})") == "INSERT 0 1"

    def wait_for_rows(count):
        def everywhere():
            return all(
                each.sql("select count(*) from orders") == str(count) for each in members.values()
            )

        daemons.wait_for(everywhere, f"{count} rows on every member")

    primary, _ = daemons.wait_for(synchronous_pair, "a primary with a synchronous standby")
    assert members[primary].sql("create table orders (number int)") == "CREATE TABLE"
    insert(primary, 1)
    wait_for_rows(1)
    sessions = owners(client, f"{SCOPE}/members")
    lock = client.exists(f"{SCOPE}/leader")

    ensemble.crash_leader()
    insert(primary, 2)
    ensemble.crash()
    insert(primary, 3)
    wait_for_rows(3)
    assert client.exists(f"{SCOPE}/leader") == lock

    _, standby = daemons.wait_for(synchronous_pair, "a synchronous standby")
    members[primary].crash()
    ensemble.crash_leader()
    insert(standby, 4)
    del sessions[primary]
    assert owners(client, f"{SCOPE}/members") == sessions

    members[primary].patroni.start()
    wait_for_rows(4)
    assert members[primary].sql("select pg_is_in_recovery()") == "t"
    # A single promotion: losing servers never cost the primary its role.
    assert len(read_json(client, f"{SCOPE}/history")) == 1
