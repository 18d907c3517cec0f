"""Times a lock's handoff through each client library. `docs/performance.md` has the command."""

import contextlib
import itertools
import statistics
import subprocess
import tempfile
from collections.abc import Iterator

from contenders import BUILT, contender
from servers import HERE, HOST, Ensemble, Port, Product

CONTENDERS = 4
HOLDS = 150
ROUNDS = 3
# A JVM takes some thousands of holds to compile its paths.
WARM_UP_HOLDS = {"java": 1000, "curator": 1000}
KINDS = ["curator", "java", "kazoo", "python", "zk", "go", "rust"]


def handoffs(kind: str, servers: str, holds: list[int]) -> list[float]:
    """For each round, the median µs from the call of release to the next holder's return."""
    medians = []
    with contextlib.ExitStack() as stack:
        starts = (contender(kind, servers, f"/{kind}") for _ in range(CONTENDERS))
        rivals = [stack.enter_context(start) for start in starts]
        for count in holds:
            for rival in rivals:
                rival.send(f"time {count}")
            words = [word for rival in rivals for word in (rival.answer(600) or "").split()]
            spans = sorted((tuple(map(int, it.split(","))) for it in words), key=lambda it: it[1])
            pairs = list(itertools.pairwise(spans))
            assert all(last[2] <= granted for last, (_, granted, _) in pairs), "two held it at once"
            waits = [granted - last[2] for last, (asked, granted, _) in pairs if asked < last[1]]
            medians.append(statistics.median(waits))
    return medians


def report(kind: str, server: str, address: str) -> None:
    rounds = handoffs(kind, address, [WARM_UP_HOLDS.get(kind, 50)] + [HOLDS] * ROUNDS)[1:]
    print(f"{kind:8}{server:11}{statistics.median(rounds):6.0f} µs of {rounds}", flush=True)


@contextlib.contextmanager
def etcd() -> Iterator[str]:
    subprocess.run(["go", "build", "-o", BUILT / "etcd-contender"], cwd=HERE / "etcd", check=True)
    ports = [Port(), Port()]
    clients, peers = (f"http://{HOST}:{port.number}" for port in ports)
    flags = [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"]
    flags += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
    flags += [f"--initial-cluster=default={peers}"]
    with (
        tempfile.TemporaryDirectory() as data,
        subprocess.Popen(["etcd", f"--data-dir={data}", *flags], stderr=subprocess.DEVNULL) as it,
    ):
        try:
            yield clients
        finally:
            it.terminate()


if __name__ == "__main__":
    with etcd() as address:
        report("etcd", "etcd", address)
    with (
        Ensemble(1, Product.ZOOKEEPER, has_defaults=True) as zookeeper,
        Ensemble(1, has_defaults=True) as ringkeeper,
    ):
        servers = {"ZooKeeper": zookeeper.connect_string, "Ringkeeper": ringkeeper.connect_string}
        handoffs("zk", zookeeper.connect_string, [2000])
        for kind, server in itertools.product(KINDS, servers):
            report(kind, server, servers[server])
