//! From a data directory to a sequencer's starting point, and the ways in which a start can fail.

use std::io;
use std::path::PathBuf;

use fastrand::Rng;
use ringkeeper_protocol::Zxid;
use ringkeeper_storage::command::{Directive, Entry, Stamp};
use ringkeeper_storage::files::{Files, SUBDIRECTORY};
use ringkeeper_storage::log::{LogWriter, Record, Vote};
use ringkeeper_storage::membership::{
    ClusterId, DiskId, Enrolment, Founding, MemberId, Membership, participants,
};
use ringkeeper_storage::recovery::Recovered;
use ringkeeper_storage::state::epochs;
use ringkeeper_storage::zookeeper::ImportError;
use ringkeeper_storage::{State, StoreError, store};

use crate::cluster::{Opened, doubt_directory};
use crate::config::{Config, ConfigError};

/// Why the server does not start, or stops.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "{0}; nothing was changed. Put back any file that was moved, go back to a backup with \
         rkcli restore, or keep what precedes the damage with rkcli repair"
    )]
    Damaged(StoreError),
    #[error(
        "{dir} is locked by another running Ringkeeper; stop that one, or use another directory"
    )]
    Locked { dir: PathBuf },
    #[error("cannot import ZooKeeper's data: {0}")]
    Import(#[from] ImportError),
    #[error(
        "{log_dir} holds no log.* file, so importing ZooKeeper's snapshot would lose its latest \
         changes. Mount the log's disk, or correct dataLogDir. If there really is no log, run \
         rkcli import-zookeeper --snapshot-only {dir} with dataDir as the destination"
    )]
    NoZooKeeperLog { dir: PathBuf, log_dir: PathBuf },
    #[error(
        "ZooKeeper's files in {dir} go up to zxid {last}, and hold changes that Ringkeeper's \
         beside them lack. To import ZooKeeper's, move the {SUBDIRECTORY} directories out of \
         dataDir and dataLogDir; to go on with Ringkeeper's, move the version-2 directories out"
    )]
    NewerZooKeeper { dir: PathBuf, last: Zxid },
    #[error(
        "{dir} holds the data of {found}, but the configuration and myid say {configured}; \
         {remedy}"
    )]
    WrongServer { dir: PathBuf, found: String, configured: String, remedy: &'static str },
    #[error("{dir} holds no cluster's data to seed from; run this on a member that survived")]
    NothingToSeed { dir: PathBuf },
    #[error("cannot listen on {address}: {source}; stop whatever uses it, or change {key}")]
    Listen { address: String, key: &'static str, source: io::Error },
    #[error("{0}, or set admin.enableServer=false")]
    NoAdminServer(Box<StartError>),
    #[error(
        "ioBackend=io_uring is set, but io_uring is not available: {0}. It needs Linux 5.8 or \
         later, the sysctl kernel.io_uring_disabled=0, and in a container a seccomp profile that \
         allows it; or remove that setting, to flush from a thread"
    )]
    NoIoUring(io::Error),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
    #[error("stopping: {0}")]
    Failed(String),
}

impl StartError {
    /// As ZooKeeper's: 2 for the configuration, 3 for the data directory and 4 for the admin server.
    pub fn exit_code(&self) -> u8 {
        use StartError::*;
        match self {
            Config(_) => 2,
            Store(_) | Damaged(_) | Locked { .. } | Import(_) => 3,
            NoZooKeeperLog { .. } | NewerZooKeeper { .. } => 3,
            WrongServer { .. } | NothingToSeed { .. } => 3,
            NoAdminServer(_) => 4,
            Listen { .. } | NoIoUring(_) | System(_) | Failed(_) => 1,
        }
    }
}

fn configured_member(config: &Config) -> Option<MemberId> {
    config.ensemble.as_ref().map(|ensemble| ensemble.me)
}

fn damage_or_other(error: StoreError) -> StartError {
    if error.is_damage() { StartError::Damaged(error) } else { error.into() }
}

/// Reads the data directory, or starts it. A member with damaged data starts again as an empty one.
pub fn open(
    config: &Config,
    files: &Files,
    wall_ms: i64,
    rng: &mut Rng,
) -> Result<Opened, StartError> {
    // An observer could not lead, and so could not hand the data back.
    let has_peers = config.ensemble.as_ref().is_some_and(|ensemble| {
        participants(&ensemble.members).any(|participant| participant != ensemble.me)
    });
    let found = match read(config, files, wall_ms, rng) {
        Err(error) if error.is_damage() && has_peers => {
            store::owner(files)?.map_or(Ok(()), |owner| check_owner(config, &owner))?;
            tracing::error!(
                "{error}; renaming the files to damaged-*, and recovering from the other members"
            );
            store::discard(files)?;
            None
        }
        found => found.map_err(damage_or_other)?,
    };
    let may_found = !store::was_discarded(files)?;
    if found.is_none() && !may_found && !has_peers {
        let why =
            "its files were set aside as damaged, and there is no peer to recover from".into();
        return Err(StartError::Damaged(StoreError::Incomplete {
            dir: files.snapshot_dir.clone(),
            why,
        }));
    }
    let mut found = found.unwrap_or_else(|| store::fresh(first_enrolment(config, None, rng)));
    check_owner(config, &found.summary.enrolment)?;
    doubt_directory(&mut found, rng);
    warn_of_outdated_settings(config, &found);
    let log = resume(config, files, &found, rng)?;
    Ok(Opened { found, log, may_found })
}

fn resume(
    config: &Config,
    files: &Files,
    found: &Recovered,
    rng: &mut Rng,
) -> Result<LogWriter, StoreError> {
    store::make_room(files, found, config.storage.retained_snapshots)?;
    store::resume(files, found, config.storage.segment_bytes, rng.fork())
}

/// Returns `None` for a directory that is empty.
fn read(
    config: &Config,
    files: &Files,
    wall_ms: i64,
    rng: &mut Rng,
) -> Result<Option<Recovered>, StoreError> {
    if let Some(mut found) = store::read(files)? {
        found.state.renew_epoch(wall_ms);
        return Ok(Some(found));
    }
    Ok(store::new_base(files)?.map(|mut base| {
        base.renew_epoch(wall_ms);
        let enrolment = first_enrolment(config, Some(&base), rng);
        store::fresh_on(base, enrolment)
    }))
}

fn first_enrolment(config: &Config, base: Option<&State>, rng: &mut Rng) -> Enrolment {
    let (member, cluster) = (configured_member(config), ClusterId(rng.u64(1..)));
    let version = base.map_or(0, |base| base.membership().version);
    let alone = Founding {
        cluster,
        lineage: base.and_then(State::base_digest).unwrap_or(cluster),
        membership: Membership { version, ..Membership::standalone() },
        disks: Vec::new(),
    };
    let founding = member.is_none().then_some(alone);
    Enrolment {
        member,
        disk: DiskId(rng.u64(..)),
        votes_from: founding.as_ref().map(|_| 0),
        founding,
    }
}

fn check_owner(config: &Config, enrolment: &Enrolment) -> Result<(), StartError> {
    let (found, configured) = (enrolment.member, configured_member(config));
    let name = |member: Option<MemberId>| {
        member.map_or("a standalone server".into(), |id| format!("server {id}"))
    };
    let remedy = match (found, configured) {
        _ if found == configured => return Ok(()),
        (Some(_), Some(_)) => "correct myid, or point dataDir at this server's own directory",
        _ => "correct the server.N lines, or convert the data with ringkeeper --seed-new-cluster",
    };
    let dir = config.data_dir.clone();
    Err(StartError::WrongServer { dir, found: name(found), configured: name(configured), remedy })
}

fn warn_of_outdated_settings(config: &Config, found: &Recovered) {
    let Some(ensemble) = &config.ensemble else { return };
    if found.summary.enrolment.founding.is_none() {
        return;
    }
    if ensemble.bootstrap {
        tracing::warn!(
            "--bootstrap is for the very first start only; remove it, or wiped members could found a second cluster"
        );
    }
    let roles = |members: &[ringkeeper_storage::membership::Member]| {
        members.iter().map(|member| (member.id, member.is_observer)).collect::<Vec<_>>()
    };
    let logged = found.state.membership();
    if roles(&logged.members) != roles(&ensemble.members) {
        tracing::warn!(
            "the server.N lines differ from the cluster's membership, which only reconfig changes: {}",
            logged.text().replace('\n', ", ")
        );
    }
}

/// Makes a stopped server's data the start of a new cluster, with the members of `config`.
/// It serves alone at first, and each other member gets its vote once it has caught up.
pub fn seed(
    config: &Config,
    files: &Files,
    wall_ms: i64,
    rng: &mut Rng,
) -> Result<ClusterId, StartError> {
    let nothing = || StartError::NothingToSeed { dir: config.data_dir.clone() };
    let found = store::read(files).map_err(damage_or_other)?.ok_or_else(nothing)?;
    let summary = &found.summary;
    let founding = summary
        .enrolment
        .founding
        .clone()
        .filter(|_| summary.last.index != 0)
        .ok_or_else(nothing)?;
    if config.ensemble.as_ref().is_some_and(|ensemble| ensemble.own_line().is_observer) {
        return Err(ConfigError::new(
            "a seed must vote; make this server a participant in its server.N line",
        )
        .into());
    }
    let (me, cluster) = (config.me(), ClusterId(rng.u64(1..)));
    let members =
        config.ensemble.as_ref().map(|ensemble| ensemble.members.clone()).unwrap_or_default();
    let epoch = epochs::after_loss(found.last_epoch(), wall_ms);
    let directive = Directive::SeedAt { members, voter: me, epoch };
    let stamp = Stamp { time_ms: wall_ms, directive }.encode();
    let (index, term) = (summary.last.index + 1, summary.vote.term + 1);
    let enrolment = Enrolment {
        member: configured_member(config),
        disk: summary.enrolment.disk,
        founding: Some(Founding { cluster, disks: Vec::new(), ..founding }),
        votes_from: Some(0),
    };
    let mut log = resume(config, files, &found, rng)?;
    // One group, so a crash leaves either the old cluster or the new. Entries not known to be
    // committed are kept, because any of them may have been acknowledged.
    log.append(Record::Vote(Vote { term, voted_for: Some(me) }));
    log.append(Record::Entry {
        entry: Entry { index, term, changes_voters: true, stamp, ..Entry::default() },
        commit: index,
    });
    log.append(Record::Enrolment(enrolment.into()));
    log.append(Record::Roster(Box::default()));
    log.flush_now(files)?;
    log.append(Record::Commit(index));
    log.flush_now(files)?;
    store::mark(files, log.reach())?;
    Ok(cluster)
}
