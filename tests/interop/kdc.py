"""A Kerberos realm, with MIT's KDC on loopback."""

import os
import socket
import subprocess
from pathlib import Path
from typing import Self

from servers import HOST, PATIENCE_S, Port, wait_until

MODULE = "com.sun.security.auth.module.Krb5LoginModule required"
CONFIGURATION = """
[libdefaults]
  default_realm = {name}
  dns_lookup_kdc = false
  dns_lookup_realm = false
  dns_canonicalize_hostname = false
  qualify_shortname = ""
  rdns = false
  udp_preference_limit = 1
  clockskew = {skew_s}
[realms]
  {name} = {{
    kdc = {host}:{port}
    kdc_listen = {host}:{port}
    kdc_tcp_listen = {host}:{port}
    database_name = {directory}/principals
    key_stash_file = {directory}/stash
  }}
"""


class Realm:
    """`environment` makes a program use it."""

    def __init__(self, directory: Path, name: str = "HOME.TEST", skew_s: int = 300) -> None:
        self.name, self.directory, self._port = name, directory / name, Port()
        self.directory.mkdir()
        self.configuration = self.directory / "krb5.conf"
        places = {"host": HOST, "port": self._port.number, "directory": self.directory}
        self.configuration.write_text(CONFIGURATION.format(name=name, skew_s=skew_s, **places))
        self.environment = {
            "KRB5_CONFIG": str(self.configuration),
            "KRB5_KDC_PROFILE": str(self.configuration),
            "KRB5CCNAME": str(self.directory / "tickets"),
            "PATH": f"{os.environ['PATH']}:/usr/sbin",
        }
        self.run("kdb5_util", "create", "-s", "-P", "master")

    def run(self, *command: str | Path) -> None:
        subprocess.run(command, env=self.environment, check=True, capture_output=True)

    def add(self, principal: str, keytab: str = "") -> Path:
        self.run("kadmin.local", "addprinc", "-randkey", principal)
        return self.rotate(principal, keytab)

    def rotate(self, principal: str, keytab: str = "") -> Path:
        """Gives the principal new keys, and its keytab only those."""
        draft = self.directory / "draft"
        self.run("kadmin.local", "ktadd", "-k", draft, principal)
        return draft.replace(self.keytab(keytab or principal))

    def keytab(self, principal: str) -> Path:
        return self.directory / f"{principal.replace('/', '-')}.keytab"

    def section(self, name: str, principal: str) -> str:
        """Of a JAAS file, to log in from the principal's keytab."""
        options = f'keyTab="{self.keytab(principal)}" principal="{principal}@{self.name}"'
        return f"{name} {{\n  {MODULE}\n  useKeyTab=true storeKey=true {options};\n}};\n"

    def properties(self, file: str, *sections: str) -> dict[str, str]:
        """Saves a JAAS file, and returns the settings that name it and this realm."""
        (self.directory / file).write_text("".join(sections))
        return {
            "java.security.auth.login.config": str(self.directory / file),
            "java.security.krb5.conf": str(self.configuration),
        }

    def _answers(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self._port.number)) == 0

    def __enter__(self) -> Self:
        quiet = subprocess.DEVNULL
        self._kdc = subprocess.Popen(["krb5kdc", "-n"], env=self.environment, stderr=quiet)
        wait_until(self._answers, "the KDC")
        return self

    def __exit__(self, *_: object) -> None:
        self._kdc.kill()
        self._kdc.wait(PATIENCE_S)
        self._port.release()
