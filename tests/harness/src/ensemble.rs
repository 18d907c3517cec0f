//! Several servers that know each other.

use std::fs;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};

use crate::{Port, Server, Setup, wait_for};

/// A slice of servers, in which the one at index `i` has the id `i + 1`.
#[derive(Debug)]
pub struct Ensemble {
    servers: Vec<Server>,
    seats: Vec<Seat>,
    setup: Setup,
}

/// One member's `server.N` line.
#[derive(Debug)]
struct Seat {
    quorum: Port,
    election: Port,
    role: &'static str,
}

impl Ensemble {
    pub(crate) fn new(setup: Setup, voters: usize, observers: usize) -> Ensemble {
        let mut ensemble = Ensemble { servers: Vec::new(), seats: Vec::new(), setup };
        for index in 0..voters + observers {
            ensemble.seat(if index < voters { "participant" } else { "observer" });
        }
        (0..ensemble.len()).for_each(|index| ensemble.introduce(index));
        ensemble
    }

    /// Adds a stopped server that knows the others, and returns its index. They learn of it only
    /// through `reconfig` or [`Self::list`]. `role` is `participant` or `observer`.
    pub fn add(&mut self, role: &'static str) -> usize {
        let index = self.seat(role);
        self.introduce(index);
        index
    }

    fn seat(&mut self, role: &'static str) -> usize {
        let server = self.setup.stopped();
        let index = self.len();
        fs::write(server.data_dir().join("myid"), format!("{}\n", index + 1)).expect("a myid file");
        self.servers.push(server);
        self.seats.push(Seat { quorum: Port::reserve(), election: Port::reserve(), role });
        index
    }

    fn introduce(&mut self, index: usize) {
        (0..self.len()).for_each(|other| self.route(index, other, self.peer_address(other)));
    }

    /// Makes the configuration of `index` list just these members.
    pub fn list(&mut self, index: usize, members: &[usize]) {
        (0..self.len()).for_each(|other| self[index].unset(&format!("server.{}", other + 1)));
        members.iter().for_each(|&other| self.route(index, other, self.peer_address(other)));
    }

    /// Gives a member a new quorum port, which no configuration has yet.
    pub fn relocate(&mut self, index: usize) {
        self.seats[index].quorum = Port::reserve();
    }

    /// Makes the configuration of `from` say that `to` listens for peers at `address`.
    pub fn route(&mut self, from: usize, to: usize, address: SocketAddr) {
        let value = self.describe(to, address);
        self[from].set(&format!("server.{}", to + 1), value);
    }

    fn describe(&self, index: usize, peer_address: SocketAddr) -> String {
        let Seat { election, role, .. } = &self.seats[index];
        format!("{peer_address}:{}:{role};{}", election.number(), self[index].address())
    }

    /// The member's `server.N=…` line.
    pub fn server_line(&self, index: usize) -> String {
        format!("server.{}={}", index + 1, self.describe(index, self.peer_address(index)))
    }

    pub fn peer_address(&self, index: usize) -> SocketAddr {
        self.seats[index].quorum.address()
    }

    pub fn connect_string(&self) -> String {
        self.iter().map(Server::connect_string).collect::<Vec<_>>().join(",")
    }

    /// Starts every member that is not running, and waits until all serve.
    #[track_caller]
    pub fn start(&mut self) {
        for server in self.iter_mut() {
            if !server.is_running() {
                server.spawn();
            }
        }
        self.iter_mut().for_each(Server::wait_until_serving);
    }

    /// Waits until exactly one member says that it leads, and returns its index.
    #[track_caller]
    pub fn leader(&self) -> usize {
        self.leader_among(&(0..self.len()).collect::<Vec<_>>())
    }

    /// As [`Ensemble::leader`], but asks only `indexes`: a frozen member is slow to ask.
    #[track_caller]
    pub fn leader_among(&self, indexes: &[usize]) -> usize {
        wait_for("one leader", || {
            let leads = |index: &usize| self[*index].mode().as_deref() == Some("leader");
            let leaders: Vec<usize> = indexes.iter().copied().filter(leads).collect();
            (leaders.len() == 1).then(|| leaders[0])
        })
    }

    /// The index of every member but `index`.
    pub fn others(&self, index: usize) -> Vec<usize> {
        (0..self.len()).filter(|other| *other != index).collect()
    }
}

impl Deref for Ensemble {
    type Target = [Server];

    fn deref(&self) -> &[Server] {
        &self.servers
    }
}

impl DerefMut for Ensemble {
    fn deref_mut(&mut self) -> &mut [Server] {
        &mut self.servers
    }
}
