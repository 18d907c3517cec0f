"""Two ClickHouse servers, with a replicated table. Its client of ZooKeeper is its own."""

import contextlib
import urllib.request

from servers import HOST

CONFIG = """<yandex>
  <logger><level>warning</level><console>1</console></logger>
  <listen_host>{host}</listen_host> <http_port>{port}</http_port>
  <tcp_port>{native_port}</tcp_port>
  <interserver_http_host>{host}</interserver_http_host>
  <interserver_http_port>{parts_port}</interserver_http_port>
  <path>{home}/</path> <mark_cache_size>8388608</mark_cache_size>
  <users_config>config.xml</users_config> <default_profile>default</default_profile>
  <profiles><default/></profiles> <quotas><default/></quotas>
  <users><default>
    <password/> <networks><ip>{host}</ip></networks>
    <profile>default</profile> <quota>default</quota>
  </default></users>
  <zookeeper>{members}<session_timeout_ms>10000</session_timeout_ms></zookeeper>
</yandex>"""


def query(port, text):
    request = urllib.request.Request(f"http://{HOST}:{port}/", text.encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return answer.read().decode().split()


def test_clickhouse(ensemble, client, daemons, free_port):
    members = "".join(f"<node><host>{HOST}</host><port>{it.port}</port></node>" for it in ensemble)

    def start(port):
        home = daemons.directory / str(port)
        home.mkdir()
        fields = {
            "host": HOST,
            "port": port,
            "parts_port": free_port(),
            "native_port": free_port(),
            "home": home,
        }
        (home / "config.xml").write_text(CONFIG.format(members=members, **fields))
        command = ["clickhouse-server", f"--config-file={home}/config.xml"]
        return daemons.start(f"clickhouse-{port}", command)

    def insist(port, text, expected=()):
        def attempt():
            with contextlib.suppress(OSError):
                return query(port, text) == list(map(str, expected))

        daemons.wait_for(attempt, f"{text} to give {expected}")

    def insert(port, block):
        """A repeated block is dropped, by a hash that the replicas keep in the tree."""
        insist(
            port, f"INSERT INTO numbers SELECT number + {block * 100} FROM system.numbers LIMIT 100"
        )

    def expect_everywhere(rows):
        for port in servers:
            insist(port, "SELECT count(), uniqExact(n) FROM numbers", [rows, rows])

    servers = {port: start(port) for port in (free_port(), free_port())}
    first, second = servers
    for port in servers:
        engine = f"ReplicatedMergeTree('/tables/numbers', '{port}') ORDER BY n"
        insist(port, f"CREATE TABLE numbers (n UInt64) ENGINE = {engine}")
    insert(first, 0)
    insert(second, 0)
    expect_everywhere(100)

    ensemble.crash()
    insert(second, 1)
    expect_everywhere(200)

    servers[first].kill()
    ensemble.crash_leader()
    insert(second, 2)
    servers[first].start()
    ensemble.crash_leader()
    insert(first, 2)
    insert(first, 3)
    expect_everywhere(400)
    assert len(client.get_children("/tables/numbers/blocks")) == 4
