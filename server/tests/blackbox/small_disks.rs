//! A server whose data directory is on a volume of a few MiB.

use std::fs;
use std::process::Command;

use ringkeeper_harness::{Process, Server, Setup, op, wait_until};

use crate::support::assert_refused;

with_both_backends![
    a_small_tree_runs_for_ever,
    a_volume_that_filled_is_freed_by_turning_purging_on,
];

const VOLUME_KIB: usize = 8 << 10;

/// A mount namespace in which a tmpfs covers a server's `dataDir`.
struct Volume(Process);

impl Volume {
    /// Returns `None` where the host forbids user namespaces.
    fn under(server: &Server) -> Option<Volume> {
        let unshare = || {
            let mut command = Command::new("unshare");
            command.args(["--map-root-user", "--mount"]);
            command
        };
        if !unshare().arg("true").status().unwrap().success() {
            eprintln!("skipped: this host has no user namespaces");
            return None;
        }
        let script =
            format!("mount -t tmpfs -o size={VOLUME_KIB}k small data; :>mounted; exec sleep 600");
        let mut holder = unshare();
        holder.args(["sh", "-ec", &script]).current_dir(server.dir());
        let volume = Volume(Process::spawn(holder));
        wait_until("the mount", || fs::exists(server.dir().join("mounted")).unwrap());
        Some(volume)
    }

    fn spawn(&self, server: &mut Server) {
        let (mut entering, inner) = (Command::new("nsenter"), server.command(&[]));
        entering.args(["--user", "--mount", "--preserve-credentials", "--target"]);
        entering.arg(self.0.id().to_string()).arg(inner.get_program()).args(inner.get_args());
        server.kill();
        server.spawn_command(entering);
    }

    fn start(&self, server: &mut Server) {
        self.spawn(server);
        server.wait_until_serving();
    }
}

/// One at a time, so that each takes a block of 4 KiB.
fn write_three_volumes(server: &Server) -> i32 {
    let mut client = server.client();
    client.error(&op::create("/n", b""));
    let writes = (0..3 * VOLUME_KIB / 4).map(|_| client.ok(&op::set("/n", &[7; 100])));
    writes.last().unwrap().stat().version
}

fn a_small_tree_runs_for_ever(setup: Setup) {
    let mut server = setup.stopped();
    let Some(volume) = Volume::under(&server) else { return };
    volume.start(&mut server);
    let version = write_three_volumes(&server);
    // Each start takes a segment of its own.
    (0..20).for_each(|_| volume.start(&mut server));
    assert_eq!(server.client().ok(&op::get("/n")).stat().version, version);
    write_three_volumes(&server);
}

fn a_volume_that_filled_is_freed_by_turning_purging_on(setup: Setup) {
    let mut server = setup.clone().set("autopurge.purgeInterval", 0).stopped();
    let Some(volume) = Volume::under(&server) else { return };
    volume.start(&mut server);
    let mut client = server.client();
    client.ok(&op::create("/n", b""));
    let writes = (0..VOLUME_KIB).map_while(|_| client.call(&op::set("/n", &[7; 100])).ok());
    let acknowledged = writes.last().unwrap().stat().version;
    assert!(!server.process().wait().success());
    volume.spawn(&mut server);
    assert_refused(&mut server, 3, &["bytes left", "autopurge.purgeInterval=0"]);

    server.unset("autopurge.purgeInterval");
    volume.start(&mut server);
    assert!(server.client().ok(&op::get("/n")).stat().version >= acknowledged);
    write_three_volumes(&server);
}
