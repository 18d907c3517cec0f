"""TLS and SASL with Apache's Java client and with kazoo, on stores from openssl and keytool."""

import os
import subprocess

import pytest
from kazoo.client import KazooClient
from kazoo.handlers.threading import KazooTimeoutError

from certificates import PASSWORD, Authority
from kazoo_client import connected
from servers import HERE, HOST, PATIENCE_S, Ensemble, Port, binary, wait_until
from shells import flags, run, save, zkcli

MODULE = "org.apache.zookeeper.server.auth.DigestLoginModule required"


@pytest.mark.parametrize(("kind", "servers"), [("PEM", 1), ("PKCS12", 1), ("JKS", 3)])
def test_java_over_tls(kind, servers, tmp_path):
    authority, ensemble = Authority(tmp_path), Ensemble(servers)
    authority.secure(ensemble, kind)
    properties = {
        "zookeeper.client.secure": "true",
        "zookeeper.clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty",
        "zookeeper.ssl.keyStore.location": authority.issue("ann", "/O=A, B/OU=c/CN=ann"),
        "zookeeper.ssl.trustStore.location": authority.certificate,
        "zookeeper.ssl.trustStore.type": "PEM",
    }
    script = "create /own secret auth::cdrwa\nget /own\ngetAcl /own\n"
    with ensemble:
        output = zkcli(ensemble.servers[-1].secure_address, properties, script)
        # zkCli prints a comma in an id as %2C.
        assert "secret\n'x509,'CN=ann%2COU=c%2CO=A\\%2C B\n" in output
        assert "Insufficient permission" in zkcli(ensemble.connect_string, {}, "sync /\nget /own\n")
        assert not any(PASSWORD in server.log() for server in ensemble)


def test_kazoo_is_refused_without_a_good_certificate(tmp_path):
    authority, ensemble = Authority(tmp_path), Ensemble(1)
    authority.secure(ensemble)

    def connect(key_store, timeout):
        files = {"certfile": key_store, "keyfile": key_store, "ca": authority.certificate}
        client = KazooClient(ensemble.servers[0].secure_address, use_ssl=True, **files)
        try:
            client.start(timeout)
            return client.get_children("/")
        finally:
            client.stop()
            client.close()

    with ensemble:
        assert connect(authority.issue_bare("ann", 1), PATIENCE_S) == ["zookeeper"]
        for key_store, cause in [
            (None, "it has no certificate"),
            (authority.issue_bare("old", -1), "has expired"),
            (Authority(tmp_path, "stranger").issue("ann"), "is not trusted"),
        ]:
            with pytest.raises(KazooTimeoutError):
                connect(key_store, 2)
            wait_until(lambda cause=cause: cause in ensemble.servers[0].log(), cause)


def test_sasl_is_required(tmp_path):
    def jaas(section, options):
        file = tmp_path / "jaas.conf"
        file.write_text(f"{section} {{\n  {MODULE}\n  {options};\n}};\n")
        return {"java.security.auth.login.config": file, "zookeeper.fips-mode": "false"}

    def as_ann(password, script):
        login = jaas("Client", f'username="ann" password="{password}"')
        return zkcli(ensemble.connect_string, login, script)

    def rkcli(password):
        options = ["-server", ensemble.connect_string, "-auth", f"sasl:ann:{password}"]
        command = [binary("rkcli"), *options, "get", "/own"]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)

    settings = {
        "authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
        "sessionRequireClientSASLAuth": "true",
    }
    with Ensemble(1, settings=settings, properties=jaas("Server", 'user_ann="right"')) as ensemble:
        assert "'sasl,'ann" in as_ann("right", "create /own secret auth::cdrwa\ngetAcl /own\n")
        assert "secret" not in as_ann("wrong", "get /own\n")
        assert "secret" not in zkcli(ensemble.connect_string, {}, "get /own\n")
        assert (rkcli("right").stdout, rkcli("wrong").returncode) == ("secret\n", 1)
        log = ensemble.servers[0].log()
        assert 'wrong password for "ann"' in log
        assert "this server requires sasl" in log


def test_rkbench_over_tls(tmp_path):
    authority, ensemble = Authority(tmp_path), Ensemble(1)
    authority.secure(ensemble)
    stores = ["--trust-store", authority.certificate, "--key-store", authority.issue("ann")]
    load = ["mixed", "--depth", "8", "--value-size", "70000", "--warmup", "0", "--duration", "1"]
    command = [
        binary("rkbench"),
        "run",
        *load,
        "--server",
        f"tls://{ensemble.servers[0].secure_address}",
    ]
    with ensemble, connected(ensemble.connect_string) as client:
        assert subprocess.run(command).returncode == 2
        subprocess.run([*command, *stores], check=True, timeout=PATIENCE_S)
        assert client.get_children("/") == ["zookeeper"]


def test_our_tools_reach_a_cluster_that_requires_tls_and_sasl(tmp_path):
    jaas = tmp_path / "jaas.conf"
    jaas.write_text(
        f'Server {{ {MODULE} user_root="right"; }};\n'
        f'Client {{ {MODULE} username="root" password="right"; }};\n'
    )
    login = {"java.security.auth.login.config": jaas}
    settings = {"sessionRequireClientSASLAuth": "true", "superUser": "root"}
    authority, ensemble = Authority(tmp_path), Ensemble(3, settings=settings, properties=login)
    authority.secure(ensemble)
    tls = {
        "zookeeper.client.secure": "True",
        "zookeeper.ssl.keyStore.location": authority.key_store(
            authority.issue_bare("v1", 1), "JKS"
        ),
        "zookeeper.ssl.keyStore.password": PASSWORD,
        "zookeeper.ssl.trustStore.location": authority.certificate,
    }
    file = save(tmp_path / "client.properties", tls | login)
    servers = ",".join(server.secure_address for server in ensemble)

    def rkcli(*arguments):
        return run("rkcli", "-server", servers, "-client-configuration", file, *arguments)

    with ensemble:
        assert {"x509: CN=v1", "sasl: root"} <= set(rkcli("whoami")[1].splitlines())
        assert rkcli("lock", "/l", "--", "echo", "held") == (0, "held\n")
        status, table = rkcli("status")
        assert (status, table.count("follower")) == (0, 2), table
        follower = next(server for server in ensemble if server.mode() == "follower")
        assert rkcli("transfer-leader", follower.number)[0] == 0
        assert (
            rkcli("backup", tmp_path / "backup")[0]
            == run("rkcli", "verify", tmp_path / "backup")[0]
            == 0
        )
        load = ["--warmup", 0, "--duration", 0.5, "--client-configuration", file]
        status, report = run("rkbench", "run", "handoff", "--server", servers, *load)
        assert (status, "log in by SASL" in " ".join(report.split())) == (0, True), report

        stranger = Authority(tmp_path, "stranger")
        for changes, cause in [
            ({"zookeeper.client.secure": "false"}, "it speaks only TLS"),
            ({"zookeeper.sasl.client": "false"}, "it requires a login"),
            ({"zookeeper.ssl.keyStore.location": ""}, "it demands a certificate"),
            ({"zookeeper.ssl.keyStore.location": stranger.issue("x")}, "refused this end's"),
            ({"zookeeper.ssl.trustStore.location": stranger.certificate}, "is not trusted"),
        ]:
            for command in (["ls", "/"], ["backup", tmp_path / "none"]):
                status, said = rkcli(*flags(changes), *command)
                assert (status, cause in said) == (1, True), said
        assert "refused the SASL login" in rkcli("-auth", "sasl:root:wrong", "ls", "/")[1]


def test_a_server_must_be_the_one_that_was_named(tmp_path):
    authority, ensemble = Authority(tmp_path), Ensemble(1)
    authority.secure(ensemble)
    ensemble.servers[0].add_settings(
        {"ssl.keyStore.location": authority.issue_bare("elsewhere", 1)}
    )
    tls = {
        "zookeeper.client.secure": "true",
        "zookeeper.ssl.keyStore.location": authority.issue("ann"),
        "zookeeper.ssl.trustStore.location": authority.certificate,
    }
    command = ["rkcli", "-server", ensemble.servers[0].secure_address, *flags(tls)]
    with ensemble:
        assert 'names ["elsewhere"], and not 127.0.0.1' in run(*command, "ls", "/")[1]
        assert run(*command, "-Dzookeeper.ssl.hostnameVerification=false", "ls", "/")[0] == 0


def test_the_scripts_ask_a_server_that_has_only_tls(tmp_path):
    authority, port, admin = Authority(tmp_path), Port(), Port()
    # Clients come from another authority, so the server's own certificate is of no use for them.
    clients = Authority(tmp_path, "clients")
    settings = {
        "dataDir": tmp_path / "data",
        "secureClientPortAddress": HOST,
        "secureClientPort": port.number,
        "admin.serverPort": admin.number,
        "admin.forceHttps": "true",
        "admin.needClientAuth": "true",
        "ssl.quorum.keyStore.location": authority.issue("member"),
        "ssl.quorum.trustStore.location": authority.certificate,
        "ssl.keyStore.location": authority.issue("server"),
        "ssl.trustStore.location": clients.certificate,
    }
    file = save(tmp_path / "zoo.cfg", settings)
    own = {
        "zookeeper.client.secure": "true",
        "zookeeper.ssl.keyStore.location": clients.issue("ann"),
        "zookeeper.ssl.trustStore.location": authority.certificate,
    }

    def script(name, *arguments, client=()):
        path = f"{os.path.dirname(binary('rkcli'))}:{os.environ['PATH']}"
        environment = {"PATH": path, "CLIENT_JVMFLAGS": " ".join(client)}
        command = [HERE.parent.parent / "deploy" / name, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    try:
        assert script("zkServer.sh", "start", file)[0] == 0
        wait_until(lambda: script("zkServer.sh", "started", file)[0] == 0, "the health check")
        status, said = script("zkServer.sh", "status", file)
        assert (status, "refused this end's certificate" in said) == (1, True), said
        status, said = script("zkServer.sh", "status", file, client=flags(own))
        assert (status, "Client SSL: true.\nMode: standalone" in said) == (0, True), said
        listing = script(
            "zkCli.sh", "-server", f"{HOST}:{port.number}", "ls", "/", client=flags(own)
        )
        assert listing == (0, "[zookeeper]\n")
    finally:
        script("zkServer.sh", "stop", file)
