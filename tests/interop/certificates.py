"""Keys and certificates as operators make them, with openssl and keytool."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from servers import HOST, Ensemble

PASSWORD = "hunter2"


class Authority:
    def __init__(self, directory: Path, name: str = "authority") -> None:
        self.directory = directory / name
        self.directory.mkdir()
        self.certificate = self._make("own", f"/CN={name}")

    def _run(self, command: str, *arguments: str | Path) -> None:
        words = [*command.split(), *map(str, arguments)]
        subprocess.run(words, cwd=self.directory, check=True, capture_output=True)

    def _make(self, name: str, subject: str, *options: str) -> Path:
        """Leaves NAME.key, NAME.crt, and both in NAME.pem."""
        files = f"-keyout {name}.key -out {name}.crt"
        self._run(f"openssl req -x509 -newkey rsa:2048 -nodes {files} -subj", subject, *options)
        return self._join(name).with_suffix(".crt")

    def _join(self, name: str) -> Path:
        both = self.directory / f"{name}.pem"
        both.write_text("".join(both.with_suffix(end).read_text() for end in (".key", ".crt")))
        return both

    def issue(self, name: str, subject: str = "", hosts: Sequence[str] = ("localhost",)) -> Path:
        """A PEM key store."""
        signer = ("-CA", "own.crt", "-CAkey", "own.key")
        # The Java client checks the name that a reverse lookup gives.
        names = ",".join(f"DNS:{host}" for host in hosts)
        extensions = (f"subjectAltName=IP:{HOST},{names}", "basicConstraints=CA:FALSE")
        additions = [word for each in extensions for word in ("-addext", each)]
        return self._make(name, subject or f"/CN={name}", *signer, *additions).with_suffix(".pem")

    def issue_bare(self, name: str, days: int) -> Path:
        """With no extensions, as in most tutorials. Negative days make it expired."""
        self._run(f"openssl req -newkey rsa:2048 -nodes -keyout {name}.key -out r -subj /CN={name}")
        signer = "-CA own.crt -CAkey own.key"
        self._run(f"openssl x509 -req -in r {signer} -days {days} -out {name}.crt")
        return self._join(name)

    def key_store(self, pem: Path, kind: str) -> Path:
        """The same key and certificate as PEM, PKCS12 or JKS, under PASSWORD."""
        secret, target = f"pass:{PASSWORD}", pem.with_suffix(f".locked.{kind.lower()}")
        if kind == "PEM":
            self._run(f"openssl pkcs8 -topk8 -v2 aes256 -passout {secret} -in", pem, "-out", target)
            target.write_text(target.read_text() + pem.with_suffix(".crt").read_text())
        else:
            self._run(f"openssl pkcs12 -export -passout {secret} -out step.p12 -in", pem)
            passwords = f"-srcstorepass {PASSWORD} -deststorepass {PASSWORD}"
            convert = f"keytool -importkeystore -srckeystore step.p12 {passwords}"
            self._run(f"{convert} -deststoretype {kind} -destkeystore", target)
        return target

    def trust_store(self, kind: str) -> Path:
        if kind == "PEM":
            return self.certificate
        target = self.directory / f"trusted.{kind.lower()}"
        add = f"keytool -importcert -noprompt -file own.crt -storepass {PASSWORD}"
        self._run(f"{add} -storetype {kind} -keystore", target)
        return target

    def secure(self, ensemble: Ensemble, kind: str = "PEM") -> None:
        """Turns on TLS for clients and between members."""
        stores = {
            "keyStore": self.key_store(self.issue("server"), kind),
            "trustStore": self.trust_store(kind),
        }
        settings: dict[str, object] = {
            "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
            "secureClientPortAddress": HOST,
            "sslQuorum": "true",
        }
        for prefix in ("ssl", "ssl.quorum"):
            for store, path in stores.items():
                fields = {"location": path, "type": kind, "password": PASSWORD}
                settings |= {f"{prefix}.{store}.{key}": value for key, value in fields.items()}
        for server in ensemble:
            server.add_settings({**settings, "secureClientPort": server.secure_port})
