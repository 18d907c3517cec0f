//! A base: a tree that came from elsewhere, and on which a new cluster is founded.
//!
//! It is a state like any other, at the first index of the log, but with no voters yet. Its
//! lineage is a digest of its contents, so members can tell whether they hold the same one.

use ringkeeper_protocol::{Zxid, path};

use super::epochs::{self, LOST_EPOCHS_MARGIN};
use super::nodes::Nodes;
use super::transaction::Transaction;
use super::{Position, Sessions, State};
use crate::membership::{ClusterId, Founding, Membership};
use crate::tree::Content;

/// The term is not 0, which Raft takes to match a log that lacks the entry.
pub const BASE_POSITION: Position = Position { index: 1, term: 1 };

impl State {
    /// `last` is the last zxid of the data's former home, and new ones start in `epoch`.
    pub(crate) fn base(mut nodes: Nodes, sessions: Sessions, last: Zxid, epoch: u32) -> State {
        let version = Zxid::start_of_epoch(epoch).0;
        let membership = Membership { version, ..Membership::of(Vec::new()) };
        write_config(&mut nodes, &membership);
        // Zxids are left out: members that saw other elections can still hold the same data.
        let lineage = ClusterId(nodes.digest.wrapping_add(sessions.digest()));
        let (applied, past) = (BASE_POSITION, Default::default());
        State { lineage, rules_version: 1, applied, zxid: last, membership, sessions, nodes, past }
    }

    /// The digest of this base, unless a cluster has been founded on it or it never was one.
    pub fn base_digest(&self) -> Option<ClusterId> {
        let is_base = self.applied == BASE_POSITION && self.membership.voters.is_empty();
        is_base.then_some(self.lineage)
    }

    /// Makes this the state with which `founding`'s log begins. It must not have applied entries.
    pub fn begin_cluster(&mut self, founding: &Founding) {
        if self.base_digest().is_none() {
            return *self = State::founded(founding);
        }
        self.membership = founding.membership.clone();
        self.zxid = Zxid(self.membership.version);
        write_config(&mut self.nodes, &self.membership);
    }

    /// A base for going back to this state after later changes were lost. Those may have passed a
    /// lock on, so every session ends.
    pub fn into_restored(mut self, wall_ms: i64) -> State {
        let ephemerals: Vec<_> = self.tree().ephemerals().cloned().collect();
        let (mut zxid, mut changes) = (self.zxid, Vec::new());
        let mut transaction = Transaction::begin(&mut self.nodes, &mut zxid, 0, &mut changes);
        ephemerals.iter().for_each(|node| transaction.delete(node.path()));
        let epoch = epochs::after_loss(self.zxid.epoch(), wall_ms);
        State::base(self.nodes, Sessions::default(), self.zxid, epoch)
    }

    /// Brings a restored base up to the clock, since others may have run while it lay unused.
    pub fn renew_epoch(&mut self, wall_ms: i64) {
        let epoch = Zxid(self.membership.version).epoch();
        if self.base_digest().is_some() && epoch >= LOST_EPOCHS_MARGIN {
            let epoch = epoch.max(epochs::next_by_clock(wall_ms));
            self.membership.version = Zxid::start_of_epoch(epoch).0;
        }
    }
}

/// A rising `mzxid` tells clients that watched the old membership to read it again.
fn write_config(nodes: &mut Nodes, membership: &Membership) {
    let config = nodes.tree.get(path::CONFIG).expect("built-in nodes stay");
    let (version, mzxid) =
        if membership.is_standalone() { (0, 0) } else { (-1, membership.version) };
    let text = membership.text();
    let content = Content { data: Some(text.as_bytes()), version, mzxid: Zxid(mzxid), mtime: 0 };
    nodes.put(&config.with_content(content));
}
