//! What systemd is told of a start. `tests/interop/deployments` runs the unit itself.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use ringkeeper_harness::Server;

use crate::support::setup;

fn start(server: &mut Server, name: &str) -> UnixDatagram {
    let path = server.dir().join(name);
    let (socket, mut command) = (UnixDatagram::bind(&path).unwrap(), server.command(&[]));
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    command.env("NOTIFY_SOCKET", path);
    server.spawn_command(command);
    socket
}

fn says_ready(socket: &UnixDatagram) -> bool {
    let mut message = [0; 1024];
    let length = socket.recv(&mut message).unwrap();
    String::from_utf8_lossy(&message[..length]).lines().any(|line| line == "READY=1")
}

#[test]
fn a_member_is_ready_once_it_has_caught_up_or_if_the_others_do_not_run() {
    let mut ensemble = setup().stopped_ensemble(3, 0);
    assert!(says_ready(&start(&mut ensemble[0], "alone")));
    ensemble.start();

    ensemble[0].kill();
    (1..3).for_each(|other| ensemble[other].freeze());
    let socket = start(&mut ensemble[0], "waiting");
    assert!(!says_ready(&socket));
    (1..3).for_each(|other| ensemble[other].thaw());
    while !says_ready(&socket) {}
    assert!(ensemble[0].mode().is_some());
}
