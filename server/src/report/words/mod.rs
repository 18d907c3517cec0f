//! The four-letter words, in the formats that clients and scripts parse.

mod listings;
mod summaries;

use std::fmt::Write;
use std::sync::atomic::Ordering;

use ringkeeper_storage::access::Identity;

use super::shards::Inquiry;
use super::status::Role;
use super::{Facts, Inspector, Viewer};

const WORDS: [&str; 18] = [
    "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok", "srst",
    "srvr", "stat", "stmk", "wchc", "wchp", "wchs",
];
pub const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests";

/// A word that a connection has sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    word: &'static str,
    /// The mask that follows `stmk`.
    argument: i64,
    asker: Identity,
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
        let mask = rest.first_chunk().copied().map(i64::from_be_bytes);
        let argument = if word == "stmk" { mask } else { Some(0) };
        Some(argument.map(|argument| Question { word, argument, asker: asker.clone() }))
    }

    /// May wait for the cores.
    pub fn answer(&self, server: &Inspector) -> String {
        let (config, trace_mask) = (&server.config, &server.trace_mask);
        let is_read_only_capable =
            config.ensemble.as_ref().is_some_and(|ensemble| ensemble.read_only_mode);
        let is_allowed = self.word == "srvr"
            || (self.word == "isro" && is_read_only_capable)
            || config.allowed_words.iter().any(|allowed| allowed == "*" || allowed == self.word);
        match self.word {
            word if !is_allowed => {
                format!("{word} is not executed because it is not in the whitelist.\n")
            }
            "ruok" => "imok".into(),
            "envi" => server.environment().fold("Environment:\n".into(), |text, (key, value)| {
                format!("{text}{key}={value}\n")
            }),
            "gtmk" => trace_mask.load(Ordering::Relaxed).to_string(),
            "stmk" => {
                trace_mask.store(self.argument, Ordering::Relaxed);
                self.argument.to_string()
            }
            _ => {
                let viewer = Viewer::new(self.asker.clone(), &config.clients);
                self.describe(&server.facts_for(&viewer, self.inquiry()))
            }
        }
    }

    fn inquiry(&self) -> Inquiry {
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

    fn describe(&self, facts: &Facts<'_>) -> String {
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
