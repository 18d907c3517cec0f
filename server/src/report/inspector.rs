//! Asking the cores and the host what they know, from plain threads, so that no core waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use crossbeam_channel::bounded;
use ringkeeper_protocol::Zxid;
use ringkeeper_storage::Tree;
use ringkeeper_storage::files::Files;

use super::admin::ClientPorts;
use super::shards::{Inquiry, ListedWatch, ShardReport, WATCH_PARTS};
use super::status::Status;
use super::{Facts, Viewer};
use crate::config::Config;
use crate::locks::Board;
use crate::time::Moment;

/// Runs on a core, with its replica and the last zxid in that.
pub type Visitor = Box<dyn FnOnce(&Tree, Zxid) + Send>;

/// The running cores.
pub trait Cores: Send + Sync {
    /// Waits for every shard's answer, and the sequencer's.
    fn inspect(&self, inquiry: Inquiry) -> (Vec<ShardReport>, Status);
    /// One of the [`WATCH_PARTS`] of every shard.
    fn watches(&self, part: usize) -> Vec<ListedWatch>;
    fn visit(&self, visitor: Visitor);
}

/// What only the operating system knows.
pub trait Host: Send + Sync {
    /// The monotonic clock, and the wall clock in milliseconds.
    fn clocks(&self) -> (Moment, i64);
    /// As `envi` shows it. The host's name comes first.
    fn environment(&self) -> Vec<(&'static str, String)>;
    fn usage(&self) -> Usage;
}

/// What the process takes of its machine.
pub struct Usage {
    pub cpu: Duration,
    pub resident_bytes: usize,
    pub open_files: u64,
    pub max_files: u64,
}

/// Gathers [`Facts`].
pub struct Inspector {
    pub config: Arc<Config>,
    pub files: Files,
    pub ports: ClientPorts,
    /// For the log and for bulk files, whether io_uring writes them.
    pub uses_io_uring: [bool; 2],
    pub host: &'static dyn Host,
    pub cores: Arc<dyn Cores>,
    pub board: Board,
    pub trace_mask: AtomicI64,
    pub rejected_connections: Arc<AtomicU64>,
    /// How long the start took to read the data, and how many transactions it replayed.
    pub load_time: Duration,
    pub replayed: u64,
}

impl Inspector {
    /// ZooKeeper's default. It is kept for `gtmk` to report, and traces nothing.
    pub const DEFAULT_TRACE_MASK: i64 = 306;

    pub(super) fn environment(&self) -> impl Iterator<Item = (&'static str, String)> {
        [("zookeeper.version", super::full_version())].into_iter().chain(self.host.environment())
    }

    /// The bytes in the snapshot directory, and in the log directory.
    pub(super) fn directory_sizes(&self) -> [u64; 2] {
        let Files { disk, snapshot_dir, log_dir } = &self.files;
        // Files come and go while they are counted, and one that has gone takes no room.
        [snapshot_dir, log_dir].map(|dir| {
            let names = disk.list(dir).into_iter().flatten();
            names.flat_map(|name| disk.metadata(&dir.join(name))).map(|file| file.length).sum()
        })
    }

    pub fn status(&self) -> Status {
        self.facts(Inquiry::Totals).status
    }

    /// With no path in them. Those come only from [`Self::facts_for`].
    pub(super) fn facts(&self, inquiry: Inquiry) -> Facts<'_> {
        assert!(!lists_paths(inquiry), "paths are only for a viewer");
        self.gather(inquiry)
    }

    pub(super) fn facts_for(&self, viewer: &Viewer, inquiry: Inquiry) -> Facts<'_> {
        let mut facts = self.gather(inquiry);
        if inquiry == Inquiry::Watches {
            facts.watches.reserve(facts.sum(|shard| shard.listed_watches.watches));
            (0..WATCH_PARTS).for_each(|part| facts.watches.extend(self.cores.watches(part)));
        }
        if lists_paths(inquiry) {
            facts.hide_from(viewer, &self.visit(|tree, _| tree.clone()));
        }
        facts
    }

    fn gather(&self, inquiry: Inquiry) -> Facts<'_> {
        let ((shards, status), (now, wall_ms)) = (self.cores.inspect(inquiry), self.host.clocks());
        Facts { server: self, status, shards, watches: Vec::new(), now, wall_ms }
    }

    /// The clients of the core that runs `visitor` wait meanwhile.
    pub(super) fn visit<T: Send + 'static>(
        &self,
        visitor: impl FnOnce(&Tree, Zxid) -> T + Send + 'static,
    ) -> T {
        let (reply, replies) = bounded(1);
        self.cores.visit(Box::new(move |tree, zxid| drop(reply.try_send(visitor(tree, zxid)))));
        replies.recv().expect("a core runs all that it is sent")
    }
}

fn lists_paths(inquiry: Inquiry) -> bool {
    matches!(inquiry, Inquiry::Watches | Inquiry::Sessions)
}
