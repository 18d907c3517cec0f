//! The four-letter words, in the formats that clients and scripts parse.

mod figures;
mod listings;
mod summaries;
mod viewer;

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::atomic::{AtomicI64, Ordering};

use ringkeeper_storage::Tree;
use ringkeeper_storage::access::Identity;

pub use figures::{Figure, figures};
pub use listings::operation_name;
pub use viewer::Viewer;

use crate::VERSION;
use crate::config::Config;
use crate::sequencer::status::{Role, Status};
use crate::shard::report::{Inquiry, ShardReport, Timings, Traffic, WatchCounts};
use crate::time::Moment;

const WORDS: [&str; 18] = [
    "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok", "srst",
    "srvr", "stat", "stmk", "wchc", "wchp", "wchs",
];
pub const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests";
/// ZooKeeper's default. It is kept for `gtmk` to report, and traces nothing.
pub const DEFAULT_TRACE_MASK: i64 = 306;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    word: &'static str,
    /// The mask that follows `stmk`.
    argument: i64,
    pub asker: Identity,
}

/// All that an answer may draw on.
pub struct Facts<'a> {
    pub config: &'a Config,
    pub status: Status,
    pub shards: Vec<ShardReport>,
    pub host: &'a dyn Host,
    pub now: Moment,
    pub wall_ms: i64,
}

/// What only the operating system knows.
pub trait Host {
    /// The bytes in the snapshot directory, and in the log directory.
    fn directory_sizes(&self) -> (u64, u64);
    /// How many files are open, and how many may be.
    fn file_descriptors(&self) -> (u64, u64);
    fn environment(&self) -> Vec<(&'static str, String)>;
    /// The plain and the secure one, with -1 for none.
    fn client_ports(&self) -> (i32, i32);
}

impl Question {
    /// `None` if the input starts with no word, and `Some(None)` if the word's argument is awaited.
    pub fn recognise(input: &[u8], asker: &Identity) -> Option<Option<Question>> {
        let (start, rest) = input.split_first_chunk::<4>()?;
        let word = WORDS.into_iter().find(|word| word.as_bytes() == start)?;
        // An HTTP request with the word as its method, which a web page can have a browser send.
        if rest.starts_with(b" /") {
            return None;
        }
        let argument = if word == "stmk" {
            rest.first_chunk().copied().map(i64::from_be_bytes)
        } else {
            Some(0)
        };
        Some(argument.map(|argument| Question { word, argument, asker: asker.clone() }))
    }

    /// The answer, if it needs nothing from the cores.
    pub fn answer_at_once(
        &self,
        config: &Config,
        host: &dyn Host,
        trace_mask: &AtomicI64,
    ) -> Option<String> {
        let is_read_only_capable =
            config.ensemble.as_ref().is_some_and(|ensemble| ensemble.read_only_mode);
        let is_allowed = self.word == "srvr"
            || (self.word == "isro" && is_read_only_capable)
            || config.allowed_words.iter().any(|allowed| allowed == "*" || allowed == self.word);
        Some(match self.word {
            word if !is_allowed => {
                format!("{word} is not executed because it is not in the whitelist.\n")
            }
            "ruok" => "imok".into(),
            "envi" => summaries::environment(host),
            "gtmk" => trace_mask.load(Ordering::Relaxed).to_string(),
            "stmk" => {
                trace_mask.store(self.argument, Ordering::Relaxed);
                self.argument.to_string()
            }
            _ => return None,
        })
    }

    pub fn inquiry(&self) -> Inquiry {
        match self.word {
            "cons" | "stat" => Inquiry::Connections,
            "wchs" => Inquiry::WatchSummary,
            "wchc" | "wchp" => Inquiry::Watches,
            "dump" => Inquiry::Sessions,
            "crst" => Inquiry::ResetConnectionCounts,
            "srst" => Inquiry::ResetServerCounts,
            _ => Inquiry::Totals,
        }
    }

    pub fn answer(&self, facts: &Facts<'_>) -> String {
        let Some(role) = facts.status.role else {
            return if self.word == "isro" { "null".into() } else { format!("{NOT_SERVING}\n") };
        };
        let mut out = String::new();
        let written = match self.word {
            "isro" => out.write_str(if role == Role::ReadOnly { "ro" } else { "rw" }),
            "srvr" | "stat" => summaries::server(&mut out, facts, role, self.word == "stat"),
            "mntr" => summaries::monitor(&mut out, facts),
            "conf" => summaries::configuration(&mut out, facts),
            "dirs" => summaries::directories(&mut out, facts),
            "cons" => listings::connections(&mut out, facts, true),
            "wchs" => listings::watch_summary(&mut out, facts),
            "wchc" | "wchp" => listings::watches(&mut out, facts, self.word == "wchp"),
            "dump" => listings::sessions(&mut out, facts),
            "hash" => listings::digests(&mut out, facts),
            "crst" => writeln!(out, "Connection stats reset."),
            _ => writeln!(out, "Server stats reset."),
        };
        written.expect("a string takes any text");
        out
    }
}

pub fn full_version() -> String {
    format!("{VERSION}, built on {}", env!("RINGKEEPER_BUILT_ON"))
}

impl Facts<'_> {
    /// Takes out every path that `viewer` could not have listed.
    pub fn hide_from(&mut self, viewer: &Viewer, tree: &Tree) {
        for shard in &mut self.shards {
            shard.watches.retain(|(_, path)| viewer.may_know_of(tree, path));
        }
        self.status.ephemerals.retain_mut(|(_, paths)| {
            // A node that has gone since has taken its ACL with it, so it cannot be judged.
            paths.retain(|path| tree.get(path).is_some() && viewer.may_know_of(tree, path));
            !paths.is_empty()
        });
    }

    pub fn timings(&self) -> Timings {
        self.shards.iter().fold(Timings::default(), |sum, shard| Timings {
            reads: sum.reads.plus(shard.timings.reads),
            writes: sum.writes.plus(shard.timings.writes),
        })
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
        self.shards.iter().map(|shard| shard.traffic).fold(Traffic::default(), Traffic::merge)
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
