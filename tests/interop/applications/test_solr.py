"""Two SolrCloud nodes, with a collection of two shards that both of them replicate."""

import contextlib
import json
import urllib.request

from applications.nodes import owners, read_json
from applications.programs import java
from servers import HERE, HOST

SOLR_XML = """<solr><solrcloud>
  <str name="host">127.0.0.1</str> <int name="hostPort">{port}</int>
  <str name="hostContext">solr</str> <int name="zkClientTimeout">15000</int>
</solrcloud></solr>"""
FILES = {
    "solrconfig.xml": """<config>
  <luceneMatchVersion>9.12</luceneMatchVersion>
  <schemaFactory class="ClassicIndexSchemaFactory"/>
  <updateHandler class="solr.DirectUpdateHandler2"><updateLog/></updateHandler>
  <requestHandler name="/select" class="solr.SearchHandler"/>
</config>""",
    "schema.xml": """<schema name="books" version="1.7">
  <fieldType name="text" class="solr.StrField"/>
  <fieldType name="long" class="solr.LongPointField"/>
  <field name="id" type="text"/> <field name="_version_" type="long"/> <uniqueKey>id</uniqueKey>
</schema>""",
}


def call(port, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://{HOST}:{port}/solr/{path}", data, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


def test_solr(ensemble, client, daemons, free_port):
    def start(port):
        home = daemons.directory / str(port)
        home.mkdir()
        (home / "solr.xml").write_text(SOLR_XML.format(port=port))
        program = [str(HERE / "applications/solr/SolrNode.java"), str(home), str(port)]
        flags = [f"-DzkHost={ensemble.connect_string}", f"-Dsolr.install.dir={home}", "-Xmx400m"]
        return daemons.start(f"solr-{port}", java("solr", *flags, *program))

    def add(port, first):
        def attempt():
            with contextlib.suppress(OSError):
                books = [{"id": str(number)} for number in range(first, first + 50)]
                return call(port, "books/update?commit=true", books)

        daemons.wait_for(attempt, "an update to be taken")

    def count(port):
        return call(port, "books/select?q=*:*")["response"]["numFound"]

    def active_replicas():
        shards = read_json(client, "/collections/books/state.json")["books"]["shards"].values()
        return sum(it["state"] == "active" for shard in shards for it in shard["replicas"].values())

    for name, text in FILES.items():
        client.create(f"/configs/books/{name}", text.encode(), makepath=True)
    nodes = {port: start(port) for port in (free_port(), free_port())}
    daemons.wait_for(lambda: len(owners(client, "/live_nodes")) == 2, "both nodes to be live")
    sessions = owners(client, "/live_nodes")
    overseer = daemons.wait_for(lambda: read_json(client, "/overseer_elect/leader"), "an overseer")
    victim, survivor = sorted(nodes, key=lambda port: f":{port}_" not in overseer["id"])
    shape = "numShards=2&replicationFactor=2&collection.configName=books"
    call(victim, f"admin/collections?action=CREATE&name=books&{shape}")
    add(victim, 0)

    ensemble.crash()
    add(survivor, 50)
    assert (count(victim), owners(client, "/live_nodes")) == (100, sessions)

    # The survivor must take over as overseer, and as the leader of both shards.
    nodes[victim].kill()
    ensemble.crash_leader()
    daemons.wait_for(lambda: len(owners(client, "/live_nodes")) == 1, "the session to expire")
    add(survivor, 100)
    assert count(survivor) == 150

    nodes[victim].start()
    daemons.wait_for(lambda: len(owners(client, "/live_nodes")) == 2, "the node to come back")
    add(victim, 150)
    daemons.wait_for(lambda: active_replicas() == 4, "its replicas to recover")
    assert count(victim) == 200
