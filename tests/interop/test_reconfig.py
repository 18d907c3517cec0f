"""Changing a cluster's members through kazoo, beyond what its own suite covers."""

import pytest
from kazoo.exceptions import NoAuthError

from kazoo_client import connected
from servers import SUPER_CREDENTIAL, Ensemble, wait_until


def test_only_super_removes_and_adds_a_member():
    with Ensemble(3, settings={"reconfigEnabled": "true"}) as ensemble:
        follower = next(server for server in ensemble if server.mode() == "follower")
        leader = next(server for server in ensemble if server.mode() == "leader")
        line = f"server.{follower.number}={follower.member_line}"
        with connected(leader.address) as client:
            with pytest.raises(NoAuthError):
                client.reconfig(None, str(follower.number), None)
            client.add_auth("digest", SUPER_CREDENTIAL)

            changes = []
            before, _ = client.get("/zookeeper/config", watch=changes.append)
            assert line in before.decode().splitlines()
            without, _ = client.reconfig(None, str(follower.number), None)
            assert line not in without.decode().splitlines()
            wait_until(lambda: changes, "the watch on the configuration")
            assert client.get("/zookeeper/config")[0] == without

            again, _ = client.reconfig(line, None, None)
            assert again.splitlines()[:-1] == before.splitlines()[:-1]
