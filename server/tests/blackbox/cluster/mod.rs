//! Several real servers as one ensemble.

mod edits;
mod faults;
mod founding;
mod grants;
mod local;
mod locker;
mod old_data;
mod read_only;
mod readiness;
mod reconfig;
mod recovery;
mod serving;
mod strangers;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use ringkeeper_harness::{Ensemble, Flow, PATIENCE, Proxy, Server, Setup, poll, wait_until};

use crate::support::load::Load;
use crate::support::tree;
use crate::support::writer::Writer;

/// Longer than an election takes: a member that was going to serve would have by then.
const AN_ELECTION: Duration = Duration::from_millis(1500);

fn setup() -> Setup {
    crate::support::setup().set("preAllocSize", 256)
}

/// The members' client addresses, starting with that of `first`.
fn addresses(ensemble: &Ensemble, first: usize) -> Vec<SocketAddr> {
    let mut addresses: Vec<SocketAddr> = ensemble.iter().map(Server::address).collect();
    addresses.rotate_left(first);
    addresses
}

/// A writer on each of `members`, which stays there. `name` keeps its nodes apart.
fn writers_on(ensemble: &Ensemble, members: &[usize], name: &str) -> Load {
    let mut load = Load::new(PATIENCE);
    for &member in members {
        let writer = Writer::new(&mut ensemble[member].client(), &format!("/{name}-{member}"));
        load.add(&[ensemble[member].address()], writer);
    }
    load
}

#[track_caller]
fn assert_identical(ensemble: &Ensemble, members: &[usize]) {
    let first = tree(&ensemble[members[0]]);
    for &member in &members[1..] {
        assert!(tree(&ensemble[member]) == first, "server {} has another tree", member + 1);
    }
    wait_until("equal digests", || {
        let digests = members.iter().map(|member| ensemble[*member].metric("zk_digest"));
        digests.collect::<Option<BTreeSet<_>>>().is_some_and(|digests| digests.len() == 1)
    });
}

#[track_caller]
fn assert_none_serves(ensemble: &Ensemble) {
    assert_eq!(poll(AN_ELECTION, || ensemble.iter().find_map(Server::mode)), None);
}

#[track_caller]
fn wait_for_mode(server: &Server, mode: Option<&str>) {
    wait_until(&format!("the mode {mode:?}"), || server.mode().as_deref() == mode);
}

/// A proxy on every link between members.
struct Network(Vec<([usize; 2], Proxy)>);

impl Network {
    /// Takes effect when the members next start.
    fn between(ensemble: &mut Ensemble) -> Network {
        let mut links = Vec::new();
        for from in 0..ensemble.len() {
            for to in ensemble.others(from) {
                let proxy = Proxy::to(ensemble.peer_address(to));
                ensemble.route(from, to, proxy.address());
                links.push(([from, to], proxy));
            }
        }
        Network(links)
    }

    fn set(&self, member: usize, flow: Flow) {
        self.0
            .iter()
            .filter(|(ends, _)| ends.contains(&member))
            .for_each(|(_, link)| link.set(flow));
    }
}
