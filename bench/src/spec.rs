//! What load to make.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::model::Model;

/// What each session does. `docs/rkbench.md` defines them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Each session reads a node of its own
    Read,
    /// Each session writes a node of its own
    Write,
    /// Each session reads and writes a node of its own, as --read-percent says
    Mixed,
    /// Each session takes and releases a lock of its own
    Lock,
    /// As lock, with the create and the listing sent together
    Quicklock,
    /// All sessions queue on one lock
    Handoff,
    /// As handoff, through Ringkeeper's `granted` child where the server has that
    Grant,
    /// One session writes a node and the others watch it
    Fanout,
    /// The sessions create --count nodes in all
    Fill,
    /// Each session opens, closes and opens again
    Churn,
    /// Writes while --kill-command ends the leader
    Failover,
    /// Each session lists one parent of --count children
    List,
    /// The sessions set --count watches in all, then fire them
    Watches,
    /// The sessions create --count ephemeral nodes in all, then close
    Close,
    /// What a workload file describes
    #[value(skip)]
    File,
}

impl Workload {
    /// Whether it ends when its work is done, rather than after a set time.
    pub fn is_finite(self) -> bool {
        matches!(self, Workload::Fill | Workload::Watches | Workload::Close)
    }

    pub fn is_counted(self) -> bool {
        self.is_finite() || self == Workload::List
    }

    /// Whether a session can have several operations in flight.
    pub fn is_pipelined(self) -> bool {
        !self.takes_locks() && !matches!(self, Workload::Fanout | Workload::Churn | Workload::File)
    }

    /// Whether its nodes have data, whose size `--value-size` gives.
    pub fn has_values(self) -> bool {
        !matches!(self, Workload::Churn | Workload::List | Workload::Watches | Workload::File)
    }

    pub fn default_value_bytes(self) -> usize {
        if self.has_values() && !self.takes_locks() { 100 } else { 0 }
    }

    pub fn takes_locks(self) -> bool {
        matches!(self, Workload::Lock | Workload::Quicklock) || self.has_one_lock()
    }

    pub fn has_one_lock(self) -> bool {
        matches!(self, Workload::Handoff | Workload::Grant)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().as_ref().map_or("file", |it| it.get_name()))
    }
}

/// A workload with all its settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub workload: Workload,
    pub sessions: usize,
    pub depth: usize,
    pub threads: usize,
    pub value_bytes: usize,
    pub read_percent: u32,
    /// Nodes or watches over all sessions, for the workloads that are counted.
    pub count: usize,
    pub hold: Duration,
    /// Operations a second over all sessions. Without it the loop is closed.
    pub rate: Option<u64>,
    pub warmup: Duration,
    pub duration: Duration,
    pub session_timeout: Duration,
    #[serde(default)]
    pub model: Option<Model>,
    /// Other processes that share the sessions with this one.
    #[serde(default)]
    pub other_generators: usize,
    /// The leader is killed a quarter of the way through.
    #[serde(default)]
    pub kills_leader: bool,
}

impl Spec {
    /// A fan-out round passes from session to session, and would time the hop between threads.
    pub fn threads_used(&self) -> usize {
        if self.workload == Workload::Fanout { 1 } else { self.threads.min(self.sessions) }
    }

    /// The sessions that one generator runs.
    pub fn sessions_of(&self, generator: usize) -> Range<usize> {
        let first_of = |generator| self.sessions * generator / (self.other_generators + 1);
        first_of(generator)..first_of(generator + 1)
    }

    /// Otherwise a lock's latency is its acquire, since an open loop plans only that, and a release
    /// on one machine cannot be timed on another.
    pub fn times_handoffs(&self) -> bool {
        self.workload.has_one_lock() && self.rate.is_none() && self.other_generators == 0
    }

    /// How many sessions start operations, and so share the rate.
    pub fn paced_sessions(&self) -> usize {
        if self.workload == Workload::Fanout { 1 } else { self.sessions }
    }

    /// Tells cases apart in file names and joined reports.
    pub fn name(&self) -> String {
        let rate = self.rate.map(|rate| format!("-at-{rate}")).unwrap_or_default();
        let failover = if self.adds_failover() { "-failover" } else { "" };
        format!("{}-{}x{}{rate}{failover}", self.workload_name(), self.sessions, self.depth)
    }

    fn workload_name(&self) -> String {
        self.model.as_ref().map_or(self.workload.to_string(), |model| model.name.clone())
    }

    fn adds_failover(&self) -> bool {
        self.kills_leader && self.workload != Workload::Failover
    }

    /// One session's part of `count`.
    pub fn share(&self, session: usize) -> usize {
        self.count / self.sessions + usize::from(session < self.count % self.sessions)
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Spec { workload, sessions, depth, .. }, name) = (self, self.workload_name());
        match sessions {
            _ if workload.is_pipelined() => write!(f, "{name} {sessions}×{depth}")?,
            1 => write!(f, "{name}, 1 session")?,
            _ => write!(f, "{name}, {sessions} sessions")?,
        }
        if workload.is_counted() {
            write!(f, ", count {}", self.count)?;
        }
        self.rate.map_or(Ok(()), |rate| write!(f, " at {rate}/s"))?;
        f.write_str(if self.adds_failover() { ", through a failover" } else { "" })
    }
}
