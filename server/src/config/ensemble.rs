//! The `server.N` lines, `myid`, and the other keys of a member of a cluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ringkeeper_storage::membership::{Member, MemberId, lines, participants};

use super::properties::{Setting, read_file};
use super::{ConfigError, Parsed, PeerSasl, PeerTls, Properties};
use crate::time::millis;

/// The keys that list the members, by how they begin.
pub(super) const LIST_KEYS: [&str; 3] = ["server.", "group.", "weight."];
/// ZooKeeper tries three times, which a new pod's name often outlasts.
const BIND_ATTEMPTS: u32 = 30;

/// The settings of a member of a cluster.
#[derive(Clone, Debug)]
pub struct Ensemble {
    pub me: MemberId,
    /// The `server.N` lines. After the first start the log says who the members are.
    pub members: Vec<Member>,
    /// Of those lines, by the name of their dynamic file, or else 0.
    pub version: i64,
    /// The `zoo.cfg` that they come from, unless the command line has a part in them.
    pub config_file: Option<PathBuf>,
    pub election_timeout: Duration,
    pub listen_on_all: bool,
    /// A second apart, while this member's own name does not lead to it. 0 is unlimited.
    pub bind_attempts: u32,
    pub read_only_mode: bool,
    pub min_voters: usize,
    pub bootstrap: bool,
    pub tls: Option<PeerTls>,
    pub sasl: Option<PeerSasl>,
    /// Unused, but `conf` shows them.
    pub init_limit: i32,
    pub sync_limit: i32,
}

impl Ensemble {
    pub fn own_line(&self) -> &Member {
        self.members.iter().find(|member| member.id == self.me).expect("checked when parsed")
    }

    /// What ZooKeeper wrote of a reconfig that it had yet to commit, if anything.
    pub fn read_next_file(&self) -> Parsed<String> {
        let path = self.config_file.as_ref().map(|it| it.with_added_extension("dynamic.next"));
        let bytes = path.filter(|it| it.exists()).map(|it| read_file(&it)).transpose()?;
        Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
    }
}

/// The `server.N` lines, and where they come from.
pub(super) struct List {
    pub members: Vec<Member>,
    version: i64,
    config_file: Option<PathBuf>,
}

pub(super) fn read_list(given: &mut Properties) -> Parsed<List> {
    let is_filed = given.all().filter(|it| lists_members(&it.key)).all(Setting::is_in_a_file);
    let config_file = given.path.clone().filter(|_| is_filed);
    let blank = given.peek("dynamicConfigFile").filter(|it| it.value.is_empty()).cloned();
    let dynamic_file = given.text("dynamicConfigFile");
    if let Some(path) = &dynamic_file {
        if let Some(line) = given.take_prefixed("server.").first() {
            return Err(line.error("move it into the dynamicConfigFile, which lists the servers"));
        }
        let dynamic = Properties::load(Path::new(path))?;
        given.absorb(dynamic, |key| LIST_KEYS.iter().any(|start| key.starts_with(start)))?;
    }
    let mut members: Vec<Member> = Vec::new();
    given.known.push("server.N".into());
    for line in given.take_prefixed("server.") {
        let member = lines::parse(&line.key, &line.value).map_err(|why| line.error(why))?;
        lines::check_clash(&member, &members).map_err(|why| line.error(why))?;
        if line.value.contains('|') {
            tracing::warn!("{}", line.error("only the first of its addresses is used"));
        }
        members.push(member);
    }
    members.sort_by_key(|member| member.id);
    if let Some(path) = dynamic_file.as_ref().filter(|_| members.is_empty()) {
        // Each member would otherwise start as a standalone server with a tree of its own.
        let remedy = "add the server.N lines, or remove dynamicConfigFile to run standalone";
        return Err(ConfigError::new(format!("{path} lists no server; {remedy}")));
    }
    if let Some(blank) = blank.filter(|_| members.is_empty()) {
        return Err(blank.error("it is empty; name the file, or remove this key to run standalone"));
    }
    if !members.is_empty() && members.iter().all(|member| member.is_observer) {
        return Err(ConfigError::new("every server.N is an observer; make one a participant"));
    }
    check_groups(given, &members)?;
    let suffix = dynamic_file.as_deref().and_then(|path| path.rsplit_once('.'));
    let version = suffix.and_then(|(_, hex)| i64::from_str_radix(hex, 16).ok()).unwrap_or(0);
    Ok(List { members, version, config_file })
}

/// Whether a key, as it was written, is one of those that say who the members are.
pub(super) fn lists_members(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key == "dynamicconfigfile" || LIST_KEYS.iter().any(|start| key.starts_with(start))
}

/// Groups and weights pass where they come to a plain majority: all participants in one group with
/// equal weights, or each in a group of its own.
fn check_groups(given: &mut Properties, members: &[Member]) -> Parsed<()> {
    let (groups, weights) = (given.take_prefixed("group."), given.take_prefixed("weight."));
    let Some(first) = groups.first().or(weights.first()) else { return Ok(()) };
    let voters = Vec::from_iter(participants(members));
    let voters_in = |group: &Setting| {
        let ids = group.value.split(':').filter_map(|id| lines::parse_id(id.trim()));
        Vec::from_iter(ids.filter(|id| voters.contains(id)))
    };
    let mut grouped = Vec::from_iter(groups.iter().map(voters_in).filter(|ids| !ids.is_empty()));
    let weight_of = |id: &MemberId| {
        let is_its = |it: &&Setting| lines::parse_id(&it.key["weight.".len()..]) == Some(*id);
        weights.iter().find(is_its).map_or(1, |it| it.value.parse::<u64>().unwrap_or(0))
    };
    let is_plain = voters.iter().all(|id| weight_of(id) != 0)
        && (grouped.iter().all(|ids| ids.len() == 1) && !grouped.is_empty()
            || grouped.len() <= 1
                && voters.iter().all(|id| weight_of(id) == weight_of(&voters[0])));
    grouped.iter_mut().for_each(|ids| ids.sort_unstable());
    grouped.sort_unstable();
    if is_plain && (groups.is_empty() || grouped.concat() == voters) {
        return Ok(());
    }
    Err(first.error(
        "only majority quorums are supported, so put all participants in one group with equal \
         weights, and make lesser members observers",
    ))
}

pub(super) fn read_myid(data_dir: &Path, lines: &[Member]) -> Parsed<MemberId> {
    let path = data_dir.join("myid");
    let ids = lines.iter().map(|line| line.id.to_string()).collect::<Vec<_>>().join(", ");
    let wrong = |why: String| {
        let remedy = format!("write the N of this server's server.N line there (one of {ids})");
        ConfigError::new(format!("{} {why}; {remedy}", path.display()))
    };
    let text = first_line_of(&path).map_err(|e| wrong(format!("cannot be read: {e}")))?;
    let id = lines::parse_id(&text).filter(|id| lines.iter().any(|line| line.id == *id));
    id.ok_or_else(|| wrong(format!("holds {text:?}, which is not a listed server")))
}

pub(super) fn first_line_of(path: &Path) -> std::io::Result<String> {
    let text = std::fs::read_to_string(path)?;
    Ok(text.trim_start_matches('\u{feff}').trim().lines().next().unwrap_or_default().trim().into())
}

/// Reads its keys for a standalone server too, so that they are not reported as unknown.
pub(super) fn read(
    given: &mut Properties,
    me: Option<MemberId>,
    List { members, version, config_file }: List,
    standalone_enabled: bool,
    (tls, sasl): (Option<PeerTls>, Option<PeerSasl>),
) -> Parsed<Option<Ensemble>> {
    let ensemble = Ensemble {
        me: me.unwrap_or(MemberId::STANDALONE),
        members,
        version,
        config_file,
        election_timeout: millis(given.number("electionTimeoutMs", 60..=60_000)?.unwrap_or(300)),
        listen_on_all: given.is_on("quorumListenOnAllIPs")?,
        bind_attempts: given.tuning("electionPortBindRetry", 0..=u32::MAX).unwrap_or(BIND_ATTEMPTS),
        read_only_mode: given.switch("readonlymode.enabled", false),
        min_voters: if standalone_enabled { 2 } else { 1 },
        bootstrap: false,
        tls,
        sasl,
        init_limit: given.int("initLimit")?.unwrap_or(0),
        sync_limit: given.int("syncLimit")?.unwrap_or(0),
    };
    Ok(me.map(|_| ensemble))
}
