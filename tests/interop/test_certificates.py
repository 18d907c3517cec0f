"""Which chains are trusted, revocation, and HTTPS, on certificates that openssl has made."""

import contextlib
import functools
import http.server
import json
import socket
import ssl
import subprocess
import threading

import pytest

from servers import HOST, PATIENCE_S, Ensemble, Port, wait_until
from web import PROVIDER

AUTHORITY = "basicConstraints=CA:TRUE"
ORDINARY = "basicConstraints=CA:FALSE"
P256 = "ec -pkeyopt ec_paramgen_curve:P-256"


class Made:
    """A key and its certificate. With no extensions that is of version 1."""

    def __init__(self, place, name, issuer=None, extensions="", key=P256, options=""):
        self.place, self.name = place, name
        self.openssl(f"req -newkey {key} -nodes -keyout {name}.key -out r -subj /CN={name}")
        signer = f"-CA {issuer.name}.crt -CAkey {issuer.name}.key" if issuer else f"-key {name}.key"
        (place / "extensions").write_text(extensions)
        additions = "-extfile extensions" if extensions else ""
        self.openssl(f"x509 -req -in r {signer} {additions} {options} -out {name}.crt")
        self.certificate = (place / f"{name}.crt").read_text()
        self.chain = self.certificate + (issuer.chain if issuer else "")
        self.store = place / f"{name}.pem"
        self.store.write_text((place / f"{name}.key").read_text() + self.chain)

    def openssl(self, words):
        subprocess.run(["openssl", *words.split()], cwd=self.place, check=True, capture_output=True)

    def revocation_list(self, *revoked, options="-crldays 1"):
        (self.place / "index").write_text("")
        (self.place / "ca.cnf").write_text(
            "[ca]\ndefault_ca=a\n[a]\ndatabase=index\ndefault_md=sha256"
        )
        command = f"ca -config ca.cnf -cert {self.name}.crt -keyfile {self.name}.key"
        for each in revoked:
            self.openssl(f"{command} -revoke {each.name}.crt")
        self.openssl(f"{command} -gencrl {options} -out list")
        return (self.place / "list").read_text()


@pytest.fixture
def make(tmp_path):
    return functools.partial(Made, tmp_path)


def server_for(make, trusted, **more):
    own, ensemble = make("server"), Ensemble(1)
    (own.place / "trusted.pem").write_text("".join(each.certificate for each in trusted))
    ensemble.servers[0].add_settings(
        {
            "secureClientPort": ensemble.servers[0].secure_port,
            "secureClientPortAddress": HOST,
            "ssl.keyStore.location": own.store,
            "ssl.trustStore.location": own.place / "trusted.pem",
            **{key.replace("_", "."): value for key, value in more.items()},
        }
    )
    return ensemble


def ask(port, own, request=b"ruok", version=ssl.TLSVersion.TLSv1_3):
    """The answer, which is empty after a refusal."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.maximum_version = version
    # Otherwise openssl would not even show the weak ones.
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    if own:
        context.load_cert_chain(own.store)
    with (
        contextlib.suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(socket.create_connection((HOST, port), PATIENCE_S)) as connection,
    ):
        connection.sendall(request)
        return connection.makefile("rb").read()
    return b""


def assert_refused(server, own, *causes):
    logged = len(server.log())
    assert ask(server.secure_port, own) == b"", own.name
    wait_until(lambda: "closing" in server.log()[logged:], "the refusal")
    assert all(cause in server.log()[logged:] for cause in causes), server.log()[logged:]


def test_what_is_sound_is_accepted_and_the_rest_is_explained(make):
    root, old_root = make("root", None, AUTHORITY), make("old-root", options="-days -1")
    p521 = make("p521", None, AUTHORITY, "ec -pkeyopt ec_paramgen_curve:P-521")
    p384 = make("p384", None, AUTHORITY, "ec -pkeyopt ec_paramgen_curve:P-384")
    middle = make("middle", root, AUTHORITY)
    listed = make("listed", None, f"{ORDINARY}\nextendedKeyUsage=serverAuth")
    limited = make("limited", root, f"{AUTHORITY}\nnameConstraints=permitted;DNS:a.test")
    last = make("last", root, f"{AUTHORITY},pathlen:0")
    bare = make("bare", middle)
    sound = [
        bare,
        listed,
        make("also-an-authority", root, AUTHORITY),
        make("under-p521", p521, ORDINARY, options="-sha512"),
        make("on-p521", root, ORDINARY, "ec -pkeyopt ec_paramgen_curve:P-521"),
        make("under-p384", p384, ORDINARY, options="-sha512"),
        make("under-old-root", old_root, ORDINARY),
    ]
    stale = make("stale", root, AUTHORITY, options="-days -1")
    unsound = [
        (make("a", stale, ORDINARY), '"CN=stale" in its chain has expired'),
        (make("b", bare, ORDINARY), '"CN=bare" in its chain is not trusted to issue'),
        (make("c", listed, ORDINARY), '"CN=listed" in its chain is not trusted to issue'),
        (make("d", root, ORDINARY, options="-sha1"), 'for "CN=d", is signed with SHA-1'),
        (
            make("e", make("short", root, AUTHORITY, "rsa:1024")),
            '"CN=short" in its chain has a weak',
        ),
        (make("f", root, "extendedKeyUsage=serverAuth"), 'for "CN=f", is for another purpose'),
        (make("g", limited, "subjectAltName=DNS:b.test"), 'for "CN=g", is refused: permitted'),
        (make("h", make("extra", last, AUTHORITY)), "is refused: path length"),
        (make("i", make("foreign", None, AUTHORITY)), '"CN=foreign" in its chain is not trusted'),
        (make("j", root, "1.2.3.4=critical,ASN1:NULL"), 'for "CN=j", is refused: unhandled'),
        (make("k", None, "extendedKeyUsage=serverAuth"), 'for "CN=k", is not trusted'),
    ]
    with server_for(make, [root, old_root, p521, p384, listed]) as ensemble:
        (server,) = ensemble
        for own in sound:
            for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
                assert ask(server.secure_port, own, version=version) == b"imok", own.name
        for own, cause in unsound:
            assert_refused(server, own, cause)


def test_revocation_lists_from_a_file(make, tmp_path):
    root = make("root", None, AUTHORITY)
    middle = make("middle", root, AUTHORITY)
    ann, bob = make("ann", middle, ORDINARY), make("bob", middle, ORDINARY)
    file = tmp_path / "lists.pem"

    def publish(*lists):
        loads = server.log().count("loaded the renewed")
        (tmp_path / "draft").write_text("".join(lists))
        (tmp_path / "draft").replace(file)
        wait_until(lambda: server.log().count("loaded the renewed") > loads, "the new lists")

    file.write_text((root.revocation_list() + middle.revocation_list(bob)).replace("\n", "\r\n"))
    with server_for(make, [root], ssl_crl_location=file) as ensemble:
        (server,) = ensemble
        assert ask(server.secure_port, ann) == b"imok"
        assert_refused(server, bob, 'for "CN=bob", has been revoked')
        publish(root.revocation_list(middle), middle.revocation_list())
        assert_refused(server, ann, '"CN=middle" in its chain has been revoked')
        publish(root.revocation_list())
        assert_refused(server, ann, 'no revocation list of "CN=middle"')
        past = "-crl_lastupdate 20200101000000Z -crl_nextupdate 20200102000000Z"
        publish(root.revocation_list(), middle.revocation_list(options=past))
        assert_refused(server, ann, 'list of "CN=middle" has expired')


def test_revocation_lists_from_a_distribution_point(make, tmp_path):
    asked = []

    class Files(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    site = http.server.HTTPServer((HOST, 0), functools.partial(Files, directory=tmp_path))
    threading.Thread(target=site.serve_forever, daemon=True).start()
    point = f"crlDistributionPoints=URI:http://{HOST}:{site.server_port}"
    (tmp_path / "forged").mkdir()
    forger = Made(tmp_path / "forged", "root", None, AUTHORITY)
    forged = Made(forger.place, "eve", forger, f"{point}/unwanted")
    root = make("root", None, AUTHORITY)
    ann, bob = (make(name, root, f"{point}/root.crl") for name in ("ann", "bob"))
    (tmp_path / "root.crl").write_bytes(
        subprocess.check_output(
            ["openssl", "crl", "-outform", "DER"], input=root.revocation_list(bob).encode()
        )
    )
    with site, server_for(make, [root], ssl_crl="true") as ensemble:
        (server,) = ensemble
        assert_refused(server, forged, "is not trusted")
        wait_until(lambda: ask(server.secure_port, ann) == b"imok", "the list to be fetched")
        assert ask(server.secure_port, bob) == b""
        wait_until(lambda: 'for "CN=bob", has been revoked' in server.log(), "the refusal")
        assert asked == ["/root.crl"]
        site.shutdown()


def test_https(make, tmp_path):
    root, members = make("root", None, AUTHORITY), make("members", None, AUTHORITY)
    own, admin, metrics = make("web"), Port(), Port()
    (tmp_path / "both.pem").write_text(root.certificate + members.certificate)
    settings = {
        "admin.enableServer": "true",
        "admin.serverPort": admin.number,
        "admin.forceHttps": "true",
        "admin.needClientAuth": "true",
        "ssl.quorum.keyStore.location": own.store,
        "ssl.quorum.trustStore.location": tmp_path / "both.pem",
        "metricsProvider.className": PROVIDER,
        "metricsProvider.httpsPort": metrics.number,
        "metricsProvider.ssl.keyStore.location": own.store,
        "metricsProvider.ssl.trustStore.location": tmp_path / "members.crt",
        "enforce.auth.enabled": "true",
        "enforce.auth.schemes": "x509",
        "X509AuthenticationProvider.superUser": "CN=boss",
    }
    ensemble = server_for(make, [root])
    ensemble.servers[0].add_settings(settings)

    def get(port, path, own, headers="Authorization: x509\r\n"):
        head, _, body = ask(
            port.number, own, f"GET {path} HTTP/1.0\r\n{headers}\r\n".encode()
        ).partition(b"\r\n\r\n")
        return int(head[9:12] or 0), body

    with ensemble:
        ann, boss, member = make("ann", root), make("boss", root), make("member", members)
        assert json.loads(get(admin, "/status/node", ann)[1])["children"] == ["zookeeper"]
        assert [get(admin, "/commands/snapshot", it)[0] for it in (boss, ann)] == [200, 403]
        proxied = "Authorization: x509\r\nVia: a-proxy\r\n"
        assert get(admin, "/commands/snapshot", boss, proxied)[0] != 200
        # This port trusts its authority, and the client port does not.
        namesake = make("boss", members)
        assert [get(admin, it, namesake)[0] for it in ("/ready", "/commands/snapshot")] == [
            200,
            401,
        ]
        assert get(admin, "/ready", None)[0] == 0
        assert [get(metrics, "/metrics", it)[0] for it in (member, ann, None)] == [200, 0, 0]
        for port in (admin, metrics):
            with socket.create_connection((HOST, port.number)) as plain:
                plain.sendall(b"GET /ready HTTP/1.0\r\n\r\n")
                assert not plain.recv(100).startswith(b"HTTP")
        assert "metrics are at http:" not in ensemble.servers[0].log()
