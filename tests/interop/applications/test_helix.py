"""Two Helix controllers and three of its example participants, with a MasterSlave resource."""

from applications.nodes import owners, read_json
from applications.programs import java, output_of

CLUSTER = "shop"
RESOURCE = "orders"
PARTITIONS = 12
# These only name the participants, which listen on no port.
PARTICIPANTS = {f"localhost_{number}": number for number in (1, 2, 3)}


class Helix:
    def __init__(self, ensemble, client, daemons):
        self.servers = ("--zkSvr", ensemble.connect_string)
        self.client = client
        self.daemons = daemons

    def program(self, name, *arguments):
        return java("helix", f"org.apache.helix.{name}", *self.servers, *arguments)

    def admin(self, *arguments):
        output_of(self.program("tools.ClusterSetup", *arguments))

    def start_controller(self, name):
        options = ("--cluster", CLUSTER, "--controllerName", name)
        return self.daemons.start(name, self.program("controller.HelixControllerMain", *options))

    def start_participant(self, name):
        options = ("--cluster", CLUSTER, "--stateModelType", "MasterSlave")
        address = ("--host", "localhost", "--port", str(PARTICIPANTS[name]))
        return self.daemons.start(name, self.program("examples.ExampleProcess", *options, *address))

    def sessions(self):
        return owners(self.client, f"/{CLUSTER}/LIVEINSTANCES")

    def controller(self):
        return read_json(self.client, f"/{CLUSTER}/CONTROLLER/LEADER").get("id")

    def wait_until_served_by(self, names):
        """Each partition has a master and a slave among these, and each of them is a master."""

        def served():
            view = read_json(self.client, f"/{CLUSTER}/EXTERNALVIEW/{RESOURCE}")
            partitions = view.get("mapFields", {}).values()
            roles = [sorted(replicas.values()) for replicas in partitions]
            replicas = [replica for each in partitions for replica in each.items()]
            masters = {name for name, role in replicas if role == "MASTER"}
            holders = {name for name, _ in replicas}
            return roles == [["MASTER", "SLAVE"]] * PARTITIONS and masters == holders == set(names)

        self.daemons.wait_for(served, f"{RESOURCE} to be served by {sorted(names)}")


def test_helix(ensemble, client, daemons):
    helix = Helix(ensemble, client, daemons)
    helix.admin("--addCluster", CLUSTER)
    helix.admin("--addNode", CLUSTER, ";".join(PARTICIPANTS))
    helix.admin(
        "--addResource", CLUSTER, RESOURCE, str(PARTITIONS), "MasterSlave", "--mode=FULL_AUTO"
    )
    helix.admin("--rebalance", CLUSTER, RESOURCE, "2")
    participants = {name: helix.start_participant(name) for name in PARTICIPANTS}
    controllers = {name: helix.start_controller(name) for name in ("first", "second")}
    helix.wait_until_served_by(PARTICIPANTS)
    sessions = helix.sessions()
    controller = helix.controller()

    # The controller learns of the death through watches that it has had to set again.
    ensemble.crash()
    victim, _ = sessions.popitem()
    participants[victim].kill()
    ensemble.crash_leader()
    helix.wait_until_served_by(sessions)
    assert helix.controller() == controller

    controllers.pop(controller).kill()
    ensemble.crash_leader()
    daemons.wait_for(lambda: helix.controller() in controllers, "the other controller to lead")
    assert helix.sessions() == sessions

    participants[victim].start()
    helix.wait_until_served_by(PARTICIPANTS)
