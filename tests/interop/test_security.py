"""TLS and SASL with Apache's Java client and with kazoo, on stores from openssl and keytool."""

import subprocess

import pytest
from kazoo.client import KazooClient
from kazoo.handlers.threading import KazooTimeoutError

from certificates import PASSWORD, Authority
from kazoo_client import connected
from servers import JAVA, PATIENCE_S, Ensemble, binary, wait_until, zookeeper_classpath

MODULE = "org.apache.zookeeper.server.auth.DigestLoginModule required"


def zkcli(address, properties, script):
    flags = [f"-D{key}={value}" for key, value in properties.items()]
    main = ["org.apache.zookeeper.ZooKeeperMain", "-server", address, "-waitforconnection"]
    command = [*JAVA, "-cp", zookeeper_classpath(), *flags, *main]
    done = subprocess.run(command, input=script, capture_output=True, text=True, timeout=PATIENCE_S)
    return done.stdout + done.stderr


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
