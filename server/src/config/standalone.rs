//! Telling a server that is meant to run alone from a member whose list of servers was lost.
//!
//! Such a member would start with a tree of its own, and grant every lock a second time.

use std::path::Path;
use std::sync::Arc;

use ringkeeper_storage::disk::OsDisk;
use ringkeeper_storage::files::{Files, SUBDIRECTORY};
use ringkeeper_storage::membership::{Member, lines};
use ringkeeper_storage::zookeeper;

use super::properties::Setting;
use super::{ConfigError, Parsed, Properties};

const CONSEQUENCE: &str = "so this server would run standalone, with a tree of its own";
/// How Jinja, Go templates, ERB, Freemarker and shells begin a placeholder.
const PLACEHOLDER_MARKS: [&str; 5] = ["{{", "{%", "<%", "<#", "$"];
/// Below this, what follows a colon is more likely part of a time of day.
const FIRST_LIKELY_PORT: u16 = 1024;

/// Whether the server runs alone, given its `server.N` lines.
pub(super) fn decide(lines: &[Member], is_enabled: bool) -> Parsed<bool> {
    if lines.is_empty() && !is_enabled {
        return Err(ConfigError::new(
            "standaloneEnabled is false, but there is no server.N line; add the lines, or remove \
             standaloneEnabled to run standalone",
        ));
    }
    Ok(is_enabled && lines.len() <= 1)
}

/// Refuses what is left of a list of servers, among the settings that nothing has read.
pub(super) fn check_unread(given: &Properties) -> Parsed<()> {
    let is_server = |setting: &&Setting| setting.key.to_ascii_lowercase().starts_with("server.");
    if let Some(line) = given.overwritten.iter().find(is_server) {
        let why = format!("a later line has the same N, {CONSEQUENCE}; give each server its own");
        return Err(line.error(why));
    }
    for setting in given.all() {
        let fault = match () {
            _ if names_a_member(setting) => "it looks like a member's address but is no server.N",
            _ if is_placeholder(setting) => "a template was not filled in here",
            _ => continue,
        };
        let remedy = "write the server.N lines, or remove this one to run standalone";
        return Err(setting.error(format!("{fault}, {CONSEQUENCE}; {remedy}")));
    }
    Ok(())
}

fn names_a_member(Setting { key, value, .. }: &Setting) -> bool {
    // In a line with no `=`, the first colon ends the key.
    let whole = format!("{key}:{value}");
    let words = [key, value, &whole].into_iter().flat_map(|text| text.split([',', ';', ' ', '=']));
    let mut found = words.flat_map(|word| lines::parse("server.0", word));
    found.any(|member| member.peer.port >= FIRST_LIKELY_PORT)
}

fn is_placeholder(setting: &Setting) -> bool {
    PLACEHOLDER_MARKS.iter().any(|mark| setting.key.contains(mark))
}

/// Images and charts write a `myid` of 1 for a lone server too, so only another number tells.
/// Once there is a log, that records whose it is, and the start checks it.
pub(super) fn check_myid(data_dir: &Path, log_dir: &Path) -> Parsed<()> {
    let path = data_dir.join("myid");
    let id = super::ensemble::first_line_of(&path).ok().and_then(|text| text.parse::<u64>().ok());
    let Some(id) = id.filter(|&id| id != 1) else { return Ok(()) };
    let [snapshot_dir, log_dir] = [data_dir, log_dir].map(|dir| dir.join(SUBDIRECTORY));
    let files = Files { disk: Arc::new(OsDisk), snapshot_dir, log_dir };
    // Only a member of an ensemble has an epoch.
    let old = data_dir.join(zookeeper::SUBDIRECTORY);
    let had_lone_zookeeper = old.read_dir().is_ok_and(|mut it| it.next().is_some())
        && !old.join("currentEpoch").exists();
    if had_lone_zookeeper || files.segments().is_ok_and(|segments| !segments.is_empty()) {
        return Ok(());
    }
    Err(ConfigError::new(format!(
        "{} says that this is server {id} of an ensemble, but fewer than two servers are listed, \
         {CONSEQUENCE}; add the server.N lines, or rename myid to run standalone",
        path.display()
    )))
}
