"""HBase, a master and a region server, logging in from a keytab."""

import pytest
from kazoo.exceptions import NoAuthError

from applications.programs import java
from kazoo_client import connected
from kdc import Realm
from servers import HOST, Ensemble
from shells import flags, run

SERVICE = f"zookeeper/{HOST}"
OPENED = ["java.lang", "java.lang.reflect", "java.nio", "sun.nio.ch", "jdk.internal.misc"]


def test_hbase(daemons, free_port, tmp_path):
    with Realm(tmp_path) as realm:
        realm.add(SERVICE)
        settings = {f"kerberos.remove{part}FromPrincipal": "true" for part in ("Host", "Realm")}
        login = realm.properties("server.conf", realm.section("Server", SERVICE))
        with Ensemble(3, settings=settings, properties=login) as ensemble:
            keytab, principal = realm.add("hbase/localhost"), f"hbase/localhost@{realm.name}"
            site = {
                "hadoop.security.authentication": "kerberos",
                "hbase.security.authentication": "kerberos",
                "hbase.cluster.distributed": "true",
                "hbase.rootdir": f"file://{daemons.directory}/root",
                "hbase.tmp.dir": daemons.directory / "tmp",
                "hbase.unsafe.stream.capability.enforce": "false",
                "hbase.wal.provider": "filesystem",
                "hbase.zookeeper.quorum": ensemble.connect_string,
                "hbase.zookeeper.client.keytab.file": keytab,
                "hbase.zookeeper.client.kerberos.principal": principal,
                "hbase.master.hostname": "localhost",
                "hbase.unsafe.regionserver.hostname": "localhost",
            }
            for role in ("master", "regionserver"):
                site |= {
                    f"hbase.{role}.keytab.file": keytab,
                    f"hbase.{role}.kerberos.principal": principal,
                    f"hbase.{role}.ipc.address": HOST,
                    f"hbase.{role}.port": free_port(),
                    f"hbase.{role}.info.port": -1,
                }
            lines = (
                f"<property><name>{k}</name><value>{v}</value></property>" for k, v in site.items()
            )
            text = f"<configuration>{''.join(lines)}</configuration>"
            for name in ("core-site.xml", "hbase-site.xml"):
                (daemons.directory / name).write_text(text)
            kerberos = {
                "java.security.krb5.conf": realm.configuration,
                "zookeeper.server.principal": SERVICE,
            }

            def start(name, main):
                opened = (f"--add-opens=java.base/{it}=ALL-UNNAMED" for it in OPENED)
                command = java(
                    "hbase", *opened, *flags(kerberos), f"org.apache.hadoop.hbase.{main}", "start"
                )
                command[command.index("-cp") + 1] += f":{daemons.directory}"
                return daemons.start(name, command)

            def as_hbase(*command):
                own = realm.properties("client.conf", realm.section("Client", "hbase/localhost"))
                return run("rkcli", "-server", ensemble.connect_string, *flags(own), *command)[1]

            master = start("master", "master.HMaster")
            start("regionserver", "regionserver.HRegionServer")
            done = "Master has completed initialization"
            daemons.wait_for(lambda: any(done in line for line in master.lines()), "HBase")
            assert as_hbase("getAcl", "/hbase/splitWAL") == "'sasl,'hbase\n: cdrwa\n"
            with connected(ensemble.connect_string) as stranger, pytest.raises(NoAuthError):
                stranger.get_children("/hbase/splitWAL")

            def logins():
                return sum("Will attempt to SASL-authenticate" in line for line in master.lines())

            owner, before = as_hbase("stat", "/hbase/master"), logins()
            session = owner.partition("ephemeralOwner = ")[2].split()[0]
            ensemble.crash()
            daemons.wait_for(lambda: logins() > before, "the master to log in again")
            daemons.wait_for(
                lambda: session in "".join(it.ask("cons") for it in ensemble), "its session"
            )
            assert as_hbase("stat", "/hbase/master") == owner
