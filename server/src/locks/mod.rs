//! What the server knows of locks: whose turn it is, and for operators, who has held what since when.
//!
//! Nothing here is stored. It all follows from the names of ephemeral nodes.

mod clients;
mod holds;
mod line;

use std::sync::{Arc, Mutex, MutexGuard};

use ringkeeper_storage::membership::{Endpoint, Member};
use ringkeeper_storage::tree::Node;
use serde_json::{Value, json};

pub use holds::LockFigures;
pub use line::{Line, Place};

use crate::load::Load;
use crate::time::Moment;

/// The sequencer writes this, and any thread may look one node up in it. Only an operator's
/// question does, so the mutex is as good as never contended.
#[derive(Clone, Default)]
pub struct Board {
    notes: Arc<Mutex<Notes>>,
    pub load: Load,
}

/// What a [`Board`] holds.
#[derive(Default)]
pub struct Notes {
    pub holds: holds::Holds,
    pub clients: clients::Clients,
    /// Empty on a standalone server.
    pub members: Vec<Seat>,
}

/// A member, as this one sees it.
pub struct Seat {
    pub line: Member,
    pub client_port: Option<u16>,
    pub votes: bool,
    pub is_me: bool,
}

impl Board {
    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().expect("no holder panics")
    }

    pub fn describe_members(&self) -> Value {
        let notes = self.notes();
        let describe = |Seat { line, client_port, votes, is_me }: &Seat| {
            let client = line.client.as_ref();
            let own = client.filter(|it| !it.is_wildcard()).unwrap_or(&line.peer);
            let port = client.map(|it| it.port).or(*client_port);
            json!({
                "id": line.id.to_string(),
                "address": port.map(|port| Endpoint { port, ..own.clone() }.to_string()),
                "isPublished": client.is_some(),
                "isObserver": line.is_observer,
                "votes": votes,
                "isMe": is_me,
                "isLinked": !notes.clients.unreachable.contains(&line.id),
            })
        };
        notes.members.iter().map(describe).collect()
    }

    /// Where the owner of an ephemeral node is, and for how long the node has held its lock.
    pub fn describe(&self, node: &Node, now: Moment) -> Value {
        let notes = self.notes();
        let client = node.owner().and_then(|session| notes.clients.of(session));
        let hold = notes.holds.of(node);
        json!({
            "address": client.map(|(_, it)| it.address.to_string()),
            "member": client.map(|(member, _)| member.0),
            "isConnected": notes.clients.is_connected(client),
            "heldMs": hold.map(|it| (now - it.since).as_millis()),
            "mayBeLonger": hold.is_some_and(|it| it.may_be_older),
        })
    }
}
