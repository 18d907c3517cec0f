//! The lock's queue as the log has it and as its clients have used it, and the checks on each grant.

use std::collections::BTreeMap;

use ringkeeper_protocol::contender::{Access, Contender};
use ringkeeper_protocol::{Zxid, path};
use ringkeeper_storage::Tree;
use ringkeeper_storage::changes::Change;
use ringkeeper_storage::tree::Node;

use crate::history::WriteId;
use crate::world::Time;

pub const LOCK: &str = "/lock";

/// What a client had done when it sent its release.
#[derive(Clone, Copy)]
pub struct Release {
    pub seen: Zxid,
    pub last_write: WriteId,
}

/// A client has been told that its turn has come.
pub struct Grant<'a> {
    pub client: usize,
    pub node: &'a str,
    /// Of the reply or the event.
    pub zxid: Zxid,
    /// Whether `granted` told it, and not a listing.
    pub is_direct: bool,
}

/// The nodes of one multi. Its token is its key.
#[derive(Default)]
struct Claim {
    is_shared: bool,
    /// Zero if no change list showed when.
    deleted_at: Option<Zxid>,
    release: Option<Release>,
    /// The client that believes that it holds the lock.
    holder: Option<usize>,
    was_granted: bool,
    /// A later one was granted while its node was still there.
    was_overtaken: bool,
}

/// Every contender there has been.
#[derive(Default)]
pub struct Queue {
    claims: BTreeMap<Zxid, Claim>,
    tokens: BTreeMap<String, Zxid>,
    /// The last transaction that any server is known to have applied.
    through: Zxid,
    /// Writes that came before a release, each with the zxid of a grant that followed.
    pub must_precede: BTreeMap<WriteId, Zxid>,
    pub released_at: Time,
}

impl Queue {
    fn add(&mut self, node: &Node) {
        let contender = Contender::parse(path::name(node.path()));
        if let Some(contender) = contender.filter(|_| path::parent(node.path()) == Some(LOCK)) {
            self.tokens.insert(node.path().to_string(), node.czxid());
            self.claims.entry(node.czxid()).or_default().is_shared =
                contender.access == Access::Shared;
        }
    }

    pub fn follow(&mut self, zxid: Zxid, changes: &[Change]) {
        if zxid <= self.through {
            return;
        }
        self.through = zxid;
        for change in changes {
            match change {
                Change::Created(node) => self.add(node),
                Change::Deleted(node) if self.tokens.contains_key(node.path()) => {
                    self.claims.get_mut(&node.czxid()).unwrap().deleted_at.get_or_insert(zxid);
                }
                _ => {}
            }
        }
    }

    /// A start or a snapshot can bring changes that nobody has published.
    pub fn load(&mut self, tree: &Tree, zxid: Zxid) {
        if zxid <= self.through {
            return;
        }
        self.through = zxid;
        tree.subtree(LOCK).for_each(|node| self.add(node));
        for (_, token) in self.tokens.iter().filter(|(path, _)| tree.get(path).is_none()) {
            self.claims.get_mut(token).unwrap().deleted_at.get_or_insert(Zxid(0));
        }
    }

    fn claim(&mut self, node: &str) -> &mut Claim {
        self.claims.get_mut(&self.tokens[node]).unwrap()
    }

    /// Returns whether it came before the delete of the node ahead. `may_be_unwarned` says that a
    /// server may have been frozen, or without power, so that it could not warn its clients.
    pub fn grant(&mut self, grant: Grant<'_>, may_be_unwarned: bool) -> bool {
        let (Grant { client, node, zxid, is_direct }, token) = (&grant, self.tokens[grant.node]);
        let own = self.claim(node);
        assert!(own.release.is_none(), "{node} was granted after its release");
        if own.deleted_at.is_some() {
            assert!(may_be_unwarned, "{node} was granted after its session had expired");
            return false;
        }
        (own.holder, own.was_granted) = (Some(*client), true);
        let (is_shared, mut is_early) = (own.is_shared, false);
        for (&other, rival) in &mut self.claims {
            if other == token || (is_shared && rival.is_shared) {
                continue;
            } else if other > token {
                assert!(!rival.was_granted, "fencing token {token} followed {other}");
                continue;
            }
            match rival.deleted_at {
                Some(at) => {
                    assert!(*is_direct || at <= *zxid, "{node} was listed first beside {other}")
                }
                None => {
                    assert!(rival.release.is_some(), "{node} was granted ahead of {other}");
                    assert!(is_direct, "a stock contender saw an early release");
                    (rival.was_overtaken, is_early) = (true, true);
                }
            }
            let holder = rival.holder.take();
            assert!(
                holder.is_none() || may_be_unwarned,
                "client {client} got the lock before {holder:?} was warned"
            );
            if let Some(Release { seen, last_write }) = rival.release {
                assert!(seen <= *zxid, "{node} was granted at {zxid}, and {other} had seen {seen}");
                let limit = self.must_precede.entry(last_write).or_insert(*zxid);
                *limit = (*zxid).min(*limit);
            }
        }
        is_early
    }

    pub fn release(&mut self, node: &str, release: Release, now: Time) {
        self.released_at = now;
        let claim = self.claim(node);
        claim.holder = None;
        // Once it has expired, others may have held the lock before this release.
        claim.release = Some(release).filter(|_| claim.deleted_at.is_none());
    }

    /// Its client has lost its connection, and so stops, though it has sent no release.
    pub fn warn(&mut self, node: &str) {
        self.claim(node).holder = None;
    }

    pub fn was_overtaken(&mut self, node: &str) -> bool {
        self.claim(node).was_overtaken
    }

    pub fn holder(&self) -> Option<usize> {
        self.claims.values().rev().find_map(|claim| claim.holder)
    }
}
