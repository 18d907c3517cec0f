//! Asking the cores and the host what they know, from plain threads, so that no core waits.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use crossbeam_channel::bounded;
use ringkeeper_protocol::Zxid;
use ringkeeper_storage::Tree;
use ringkeeper_storage::files::Files;

use super::admin::ClientPorts;
use super::shards::{Inquiry, ShardReport};
use super::status::Status;
use super::{Facts, Viewer};
use crate::config::Config;
use crate::time::Moment;

/// ZooKeeper's default. It is kept for `gtmk` to report, and traces nothing.
const DEFAULT_TRACE_MASK: i64 = 306;

/// Runs on a core, with its replica and the last zxid in that.
pub type Visitor = Box<dyn FnOnce(&Tree, Zxid) + Send>;

/// The running cores.
pub trait Cores: Send + Sync {
    /// Waits for every shard's answer, and the sequencer's.
    fn inspect(&self, inquiry: Inquiry) -> (Vec<ShardReport>, Status);
    fn visit(&self, visitor: Visitor);
}

/// What only the operating system knows.
pub trait Host: Send + Sync {
    /// The monotonic clock, and the wall clock in milliseconds.
    fn clocks(&self) -> (Moment, i64);
    fn name(&self) -> String;
    fn environment(&self) -> Vec<(&'static str, String)>;
    fn usage(&self) -> Usage;
    /// The bytes in the snapshot directory, and in the log directory.
    fn directory_sizes(&self) -> (u64, u64);
    fn client_ports(&self) -> ClientPorts;
    /// For the log and for bulk files, the name of what writes them.
    fn backends(&self) -> [(&'static str, &'static str); 2];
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
    pub(super) config: Arc<Config>,
    pub(super) files: Files,
    pub(super) host: Box<dyn Host>,
    pub(super) trace_mask: AtomicI64,
    cores: Arc<dyn Cores>,
}

impl Inspector {
    pub fn new(
        config: Arc<Config>,
        files: Files,
        host: Box<dyn Host>,
        cores: Arc<dyn Cores>,
    ) -> Self {
        Inspector { config, files, host, trace_mask: DEFAULT_TRACE_MASK.into(), cores }
    }

    /// With no path in them. Those come only from [`Self::facts_for`].
    pub(super) fn facts(&self, inquiry: Inquiry) -> Facts<'_> {
        assert!(!lists_paths(inquiry), "paths are only for a viewer");
        self.gather(inquiry)
    }

    pub(super) fn facts_for(&self, viewer: &Viewer, inquiry: Inquiry) -> Facts<'_> {
        let mut facts = self.gather(inquiry);
        if lists_paths(inquiry) {
            facts.hide_from(viewer, &self.visit(|tree, _| tree.clone()));
        }
        facts
    }

    fn gather(&self, inquiry: Inquiry) -> Facts<'_> {
        let ((shards, status), (now, wall_ms)) = (self.cores.inspect(inquiry), self.host.clocks());
        Facts { config: &self.config, status, shards, host: &*self.host, now, wall_ms }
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
