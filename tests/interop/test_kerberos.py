"""Kerberos for clients and between members, against a real KDC."""

import base64
import contextlib
import os
import socket
import struct
import subprocess
import sys
import time

import pytest

from kazoo_client import connected
from kdc import MODULE, Realm
from servers import HOST, PATIENCE_S, Ensemble, Product, wait_until
from shells import flags, run, save, zkcli

SERVICE = f"zookeeper/{HOST}"
SASL, AUTH_FAILED = 102, -115
FIRST_TOKEN = """import kerberos, sys
context = kerberos.authGSSClientInit(sys.argv[1])[1]
kerberos.authGSSClientStep(context, "")
print(kerberos.authGSSClientResponse(context))"""


@pytest.fixture
def realm(tmp_path):
    with Realm(tmp_path, skew_s=2) as started:
        for principal in (SERVICE, "ann", "hbase/rs1"):
            started.add(principal)
        yield started


def serving(realm, product=Product.RINGKEEPER, **more):
    properties = realm.properties("server.conf", realm.section("Server", SERVICE))
    settings = {"authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"}
    settings |= {key.replace("__", "."): value for key, value in more.items()}
    return Ensemble(1, product, settings, properties)


def client(realm, principal):
    properties = realm.properties("client.conf", realm.section("Client", principal))
    return properties | {"zookeeper.server.principal": SERVICE}


def who(ensemble, properties):
    said = run("rkcli", "-server", ensemble.connect_string, *flags(properties), "whoami")[1]
    return said.partition("sasl: ")[2].partition("\n")[0] or said


@pytest.mark.parametrize("product", Product)
@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({}, ["ann@HOME.TEST", "hbase/rs1@HOME.TEST"]),
        (
            {
                "kerberos__removeHostFromPrincipal": "true",
                "kerberos__removeRealmFromPrincipal": "true",
                "security__auth_to_local": "RULE:[2:$1@$0](hbase@.*)s/@.*/-user/ DEFAULT",
            },
            ["ann", "hbase-user"],
        ),
    ],
    ids=["whole", "shortened"],
)
def test_a_principal_gets_the_name_that_zookeeper_gives_it(realm, product, settings, names):
    with serving(realm, product, **settings) as ensemble:
        assert [who(ensemble, client(realm, it)) for it in ("ann", "hbase/rs1")] == names


def test_java_and_our_tools(realm, tmp_path, monkeypatch):
    settings = {"sessionRequireClientSASLAuth": "true", "superUser": "hbase/rs1@HOME.TEST"}
    with serving(realm, **settings) as ensemble:
        address, script = ensemble.connect_string, "create /own x auth::cdrwa\ngetAcl /own\n"
        assert "'sasl,'ann@HOME.TEST" in zkcli(address, client(realm, "ann"), script)
        option = ["--client-configuration", save(tmp_path / "file", client(realm, "hbase/rs1"))]
        assert run("rkcli", "-server", address, *option, "backup", tmp_path / "backup")[0] == 0
        crowd = ["--sessions", 300, "--warmup", 0, "--duration", 0.3]
        assert run("rkbench", "run", "lock", "--server", address, *option, *crowd)[0] == 0

        monkeypatch.setenv("KRB5CCNAME", realm.environment["KRB5CCNAME"])
        cached = realm.properties("cached.conf", f"Client {{ {MODULE} useTicketCache=true; }};")
        assert "run kinit" in who(ensemble, cached)
        realm.run("kinit", "-kt", realm.keytab("ann"), "ann")
        assert who(ensemble, cached) == "ann@HOME.TEST"

        realm.rotate(SERVICE)
        assert "refused the SASL login" in who(ensemble, cached)
        assert who(ensemble, client(realm, "ann")) == "ann@HOME.TEST"


def first_token(realm, service, lifetime="1h"):
    realm.run("kinit", "-l", lifetime, "-kt", realm.keytab("ann"), "ann")
    command = [sys.executable, "-c", FIRST_TOKEN, f"{service}@{HOST}"]
    return base64.b64decode(subprocess.check_output(command, env=realm.environment))


@contextlib.contextmanager
def logging_in(server, token):
    """Sends the token, and gives a function that waits for the reply's error code."""
    with socket.create_connection((HOST, server.port), PATIENCE_S) as connection:
        replies = connection.makefile("rb")

        def receive():
            return replies.read(int.from_bytes(replies.read(4)))

        def send(frame):
            connection.sendall(len(frame).to_bytes(4) + frame)

        send(struct.pack(">iqiqi16x", 0, 0, 30000, 0, 16))
        receive()
        send(struct.pack(">iii", 1, SASL, len(token)) + token)
        yield lambda: struct.unpack_from(">iqi", receive())[2]


def test_bad_tickets_are_refused(realm, tmp_path):
    realm.add(f"imap/{HOST}")
    # Even with the other service's key at hand.
    realm.run("kadmin.local", "ktadd", "-k", realm.keytab(SERVICE), f"imap/{HOST}")
    with Realm(tmp_path, "AWAY.TEST") as away, serving(realm) as ensemble:
        (server,) = ensemble
        away.add("ann")
        away.add(SERVICE)

        def error_for(token):
            with logging_in(server, token) as answer:
                return answer()

        def assert_refused(token, cause):
            logged = len(server.log())
            assert error_for(token) == AUTH_FAILED
            wait_until(lambda: "SASL failed" in server.log()[logged:], "the refusal")
            assert cause in server.log()[logged:]

        token = first_token(realm, "zookeeper")
        assert error_for(token) == 0
        assert_refused(token, "replay")
        assert_refused(first_token(away, "zookeeper"), "AWAY.TEST")
        assert_refused(first_token(realm, "imap"), "imap/")
        assert_refused(b"", "takes only Kerberos")
        assert_refused(token[:-9], "ticket is refused")

        # The caller's cache is changed, so that it still sends a ticket that has run out.
        first_token(realm, "zookeeper", "2s")
        time.sleep(5)
        cache = realm.directory / "tickets"
        cache.write_bytes(with_later_ends(cache.read_bytes()))
        command = [sys.executable, "-c", FIRST_TOKEN, f"zookeeper@{HOST}"]
        assert_refused(
            base64.b64decode(subprocess.check_output(command, env=realm.environment)), "expired"
        )


def with_later_ends(cache):
    """A ticket cache notes each ticket's end in the clear, after its start."""
    now = int(time.time())
    for start in range(now - 60, now):
        for end in range(start, start + 3):
            cache = cache.replace(
                struct.pack(">iii", start, end, 0), struct.pack(">iii", start, now + 600, 0)
            )
    return cache


def test_a_login_that_waits_for_its_keytab_holds_up_no_other_client(realm):
    token, keytab = first_token(realm, "zookeeper"), realm.keytab(SERVICE)
    ensemble = serving(realm)
    ensemble.servers[0].command.append("-Dcores=1")
    with ensemble, connected(ensemble.connect_string) as other:
        keytab.unlink()
        # Opening it blocks, as on a file server that has hung.
        os.mkfifo(keytab)
        with logging_in(ensemble.servers[0], token) as answer:
            for number in range(20):
                other.create_async(f"/{number}").get(timeout=PATIENCE_S)
            with keytab.open("wb"):
                keytab.unlink()
            assert answer() == AUTH_FAILED


def test_a_keytab_without_the_principal_stops_the_start(realm, tmp_path):
    realm.keytab("ann").replace(realm.keytab(SERVICE))
    properties = realm.properties("server.conf", realm.section("Server", SERVICE))
    status, said = run("ringkeeper", "--check-config", *flags(properties), 0, tmp_path)
    assert (status, f"cannot act as {SERVICE}@HOME.TEST" in said) == (2, True), said


def test_members(realm):
    def member(learner):
        sections = realm.section("QuorumServer", SERVICE), realm.section("QuorumLearner", learner)
        return realm.properties(f"{learner.replace('/', '-')}.conf", *sections)

    stages = ["enableSasl", "learnerRequireSasl", "serverRequireSasl"]
    settings = {f"quorum.auth.{stage}": "true" for stage in stages}
    settings["quorum.auth.kerberos.servicePrincipal"] = "zookeeper/_HOST"
    with Ensemble(3, settings=settings, properties=member(SERVICE)) as ensemble:
        # The tickets that the members hold are now for a key that is gone.
        realm.rotate(SERVICE)
        ensemble.crash_leader()
        # The lowest id is the one that calls back, and so logs in.
        outsider, other, _ = ensemble
        outsider.kill()
        outsider.command = [*outsider.command, *flags(member("hbase/rs1"))]
        outsider.run()
        wait_until(lambda: 'it is "hbase/rs1@HOME.TEST"' in other.log(), "the refusal")
        assert outsider.mode() is None


def test_only_kerberos_needs_the_library(realm, tmp_path, monkeypatch):
    login = realm.properties("server.conf", realm.section("Server", SERVICE))
    # The loader finds this first, and cannot load it.
    (tmp_path / "libgssapi_krb5.so.2").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with Ensemble(1) as ensemble:
        assert run("rkcli", "-server", ensemble.connect_string, "ls", "/") == (0, "[zookeeper]\n")
    file = save(tmp_path / "zoo.cfg", {"dataDir": tmp_path, "clientPort": 0} | login)
    status, said = run("ringkeeper", "--check-config", file)
    assert (status, "libgssapi-krb5-2" in said) == (2, True), said
