//! What the server says of itself: one model of figures, shown as four-letter words, as the admin
//! server's JSON, as Prometheus's text and on the status page.
//!
//! It reads only the plain values in [`shards`] and [`status`], which the cores hand to it.

pub mod admin;
mod distributions;
mod figures;
mod inspector;
pub mod shards;
pub mod status;
mod viewer;
pub mod words;

use std::collections::HashSet;

use ringkeeper_storage::Tree;

pub use inspector::{Cores, Host, Inspector, Usage, Visitor};
use viewer::Viewer;

use crate::VERSION;
use crate::histogram::Histogram;
use crate::time::Moment;
use shards::{ConnectionReport, Count, Counters, ListedWatch, ShardReport, Traffic, WatchCounts};
use status::Status;

/// All that an answer may draw on.
pub struct Facts<'a> {
    pub server: &'a Inspector,
    pub status: Status,
    pub shards: Vec<ShardReport>,
    /// Only for a listing of them.
    pub watches: Vec<ListedWatch>,
    pub now: Moment,
    pub wall_ms: i64,
}

pub fn full_version() -> String {
    format!("{VERSION}, built on {}", env!("RINGKEEPER_BUILT_ON"))
}

impl Facts<'_> {
    /// Takes out every path that `viewer` could not have listed.
    pub fn hide_from(&mut self, viewer: &Viewer, tree: &Tree) {
        self.watches.retain(|(_, path)| viewer.may_know_of(tree, path));
        self.status.ephemerals.retain_mut(|(_, nodes)| {
            // A node that has gone since has taken its ACL with it, so it cannot be judged.
            nodes.retain(|it| tree.get(it.path()).is_some() && viewer.may_know_of(tree, it.path()));
            !nodes.is_empty()
        });
    }

    pub fn connections(&self) -> impl Iterator<Item = &ConnectionReport> {
        self.shards.iter().flat_map(|shard| &shard.connections)
    }

    /// Of all the shards.
    pub fn merged(&self, part: impl Fn(&Counters) -> &Histogram) -> Histogram {
        self.shards.iter().fold(Histogram::default(), |sum, shard| sum.plus(part(&shard.counters)))
    }

    pub fn count(&self, count: Count) -> u64 {
        self.shards.iter().map(|shard| shard.counters.counts.get(count)).sum()
    }

    /// A core with very many paths does not say which, so those it shares count more than once.
    pub fn watch_counts(&self) -> WatchCounts {
        let hashes = self.shards.iter().flat_map(|shard| &shard.watched_path_hashes);
        let repeats = hashes.clone().count() - hashes.collect::<HashSet<_>>().len();
        WatchCounts {
            connections: self.sum(|shard| shard.listed_watches.connections),
            paths: self.sum(|shard| shard.listed_watches.paths) - repeats,
            watches: self.sum(|shard| shard.listed_watches.watches),
        }
    }

    pub fn traffic(&self) -> Traffic {
        self.shards.iter().fold(Traffic::default(), |sum, shard| sum.merge(shard.counters.traffic))
    }

    pub fn sum(&self, count: impl Fn(&ShardReport) -> usize) -> usize {
        self.shards.iter().map(count).sum()
    }

    /// ZooKeeper counts the root under both of its names.
    pub fn node_count(&self) -> usize {
        self.status.totals.nodes + 1
    }

    pub fn wall_ms_of(&self, moment: Moment) -> i64 {
        self.wall_ms + (moment - self.now).as_millis() as i64
            - (self.now - moment).as_millis() as i64
    }
}
