"""The admin server's JSON and the metrics' names, against ZooKeeper's own."""

import contextlib

from prometheus_client.parser import text_string_to_metric_families

from kazoo_client import connected
from servers import SUPER_CREDENTIAL, Ensemble, Product
from web import members

SUPER = {"Authorization": f"digest {SUPER_CREDENTIAL}"}
COMMANDS = """conf crst cons dirs dump gtmk hash icfg isro lsnp lead orst obsr ruok srvr
    stmk?traceMask=1 srst stat voting_view wchs wchc wchp zabstate nonsense"""
CORE_FIGURES = """znode_count watch_count ephemerals_count approximate_data_size global_sessions
    num_alive_connections outstanding_requests packets_received packets_sent avg_latency
    max_latency min_latency open_file_descriptor_count max_file_descriptor_count uptime"""
OWN_FIGURES = {"digest", "leader_id", "raft_term", "members_catching_up"}
# Their keys are session ids, paths and times.
MAPS = ("session_id_to", "path_to", "expiry_time_to")


def shape(value, name=""):
    """Every key's path, with the type of its value."""
    if isinstance(value, dict):
        keyed = name.rpartition(".")[2].startswith(MAPS)
        parts = (shape(each, f"{name}.{'*' if keyed else key}") for key, each in value.items())
        return {found for part in parts for found in part}
    if isinstance(value, list):
        return {found for each in value for found in shape(each, f"{name}[]")}
    # Where ZooKeeper gives null, only the key is to be matched.
    return {(name, "any")} | (set() if value is None else {(name, type(value).__name__)})


@contextlib.contextmanager
def in_use(size, product):
    with members(size, product) as started:
        leader = next(each for each in started if each.server.mode() in ("leader", "standalone"))
        with connected(leader.server.address) as client:
            client.create("/n", ephemeral=True)
            client.get("/n", watch=lambda _: None)
            yield leader


def observe(member):
    shapes = {name: shape(member.command(name, SUPER)) for name in COMMANDS.split()}
    families = text_string_to_metric_families(member.metrics())
    samples = {sample.name: sample.value for each in families for sample in each.samples}
    return shapes, member.command("mntr"), samples


def test_same_keys_and_figures(size):
    with in_use(size, Product.ZOOKEEPER) as member:
        their_shapes, their_monitor, their_samples = observe(member)
    with in_use(size, Product.RINGKEEPER) as member:
        shapes, monitor, samples = observe(member)
    missing = {name: theirs - shapes[name] for name, theirs in their_shapes.items()}
    assert {name: keys for name, keys in missing.items() if keys} == {}
    for ours, theirs in [(monitor, their_monitor), (samples, their_samples)]:
        assert set(CORE_FIGURES.split()) <= ours.keys() & theirs.keys()
        for name in ("znode_count", "watch_count", "ephemerals_count", "global_sessions"):
            assert ours[name] == theirs[name], name
    # A misspelt name would leave a panel of a dashboard empty.
    unprefixed = {name for name in samples if not name.startswith("ringkeeper_")}
    assert unprefixed - their_samples.keys() <= OWN_FIGURES


def test_mntr_has_zookeepers_names(size):
    """With Prometheus on, ZooKeeper gives its summaries other keys, so here it is off."""

    def names(product):
        with Ensemble(size, product) as ensemble, connected(ensemble.connect_string) as client:
            client.create("/n")
            lines = (line for server in ensemble for line in server.ask("mntr").splitlines())
            return {line.split("\t")[0].removeprefix("zk_") for line in lines}

    assert names(Product.RINGKEEPER) - names(Product.ZOOKEEPER) <= OWN_FIGURES
