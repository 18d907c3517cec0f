//! From a data directory to a sequencer's starting point, and the ways in which a start can fail.

use std::io;
use std::path::PathBuf;

use fastrand::Rng;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::LogWriter;
use ringkeeper_storage::membership::{ClusterId, Enrolment, Member, MemberId, participants};
use ringkeeper_storage::recovery::Recovered;
use ringkeeper_storage::zookeeper::takeover;
use ringkeeper_storage::{StoreError, store};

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
    #[error(transparent)]
    Takeover(#[from] takeover::Refusal),
    #[error(
        "{dir} holds the data of {found}, but the configuration and myid say {configured}; \
         {remedy}"
    )]
    WrongServer { dir: PathBuf, found: String, configured: String, remedy: &'static str },
    #[error("{dir} holds no cluster's data to seed from; run this on a member that survived")]
    NothingToSeed { dir: PathBuf },
    #[error("cannot listen on {address}: {source}; stop whatever uses it, or change {key}")]
    Listen { address: String, key: String, source: io::Error },
    #[error("{0}, or set admin.enableServer=false")]
    NoAdminServer(Box<StartError>),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
    #[error("stopping: {0}")]
    Failed(String),
}

impl StartError {
    /// A disk that is too full gives one exit code, whether the start or a later check finds it.
    pub fn of_running(error: StoreError) -> Self {
        let is_full = matches!(error, StoreError::NearlyFull { .. });
        if is_full { error.into() } else { StartError::Failed(error.to_string()) }
    }

    /// As ZooKeeper's: 2 for the configuration, 3 for the data directory and 4 for the admin server.
    pub fn exit_code(&self) -> u8 {
        use StartError::*;
        match self {
            Config(_) => 2,
            Store(_) | Damaged(_) | Locked { .. } | Takeover(_) => 3,
            WrongServer { .. } | NothingToSeed { .. } => 3,
            NoAdminServer(_) => 4,
            Listen { .. } | System(_) | Failed(_) => 1,
        }
    }
}

fn damage_or_other(error: StoreError) -> StartError {
    if error.is_damage() { StartError::Damaged(error) } else { error.into() }
}

/// A data directory that is about to be used, with the wall clock and a source of ids.
pub struct Startup<'a> {
    pub config: &'a Config,
    pub files: &'a Files,
    pub wall_ms: i64,
    pub rng: Rng,
}

impl Startup<'_> {
    /// Reads the data directory, or starts it. A member with damaged data starts again as an empty one.
    pub fn open(mut self) -> Result<Opened, StartError> {
        let Startup { config, files, .. } = self;
        // An observer could not lead, and so could not hand the data back.
        let has_peers = config.ensemble.as_ref().is_some_and(|ensemble| {
            participants(&ensemble.members).any(|participant| participant != ensemble.me)
        });
        let found = match self.read() {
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
            let why = "its files were set aside as damaged, and there is no peer to recover from";
            let (dir, why) = (files.snapshot_dir.clone(), why.into());
            return Err(StartError::Damaged(StoreError::Incomplete { dir, why }));
        }
        let mut found = found.unwrap_or_else(|| {
            store::fresh(store::first_enrolment(config.member(), None, &mut self.rng))
        });
        check_owner(config, &found.summary.enrolment)?;
        doubt_directory(&mut found, &mut self.rng);
        warn_of_outdated_settings(config, &found);
        Ok(Opened { log: self.resume(&found)?, found, may_found })
    }

    fn resume(self, found: &Recovered) -> Result<LogWriter, StoreError> {
        store::make_room(self.files, found, self.config.storage.retained_snapshots)?;
        store::resume(self.files, found, self.config.storage.segment_bytes, self.rng)
    }

    /// Returns `None` for a directory that is empty.
    fn read(&mut self) -> Result<Option<Recovered>, StoreError> {
        if let Some(mut found) = store::read(self.files)? {
            found.state.renew_epoch(self.wall_ms);
            return Ok(Some(found));
        }
        Ok(store::new_base(self.files)?.map(|mut base| {
            base.renew_epoch(self.wall_ms);
            let enrolment =
                store::first_enrolment(self.config.member(), Some(&base), &mut self.rng);
            store::fresh_on(base, enrolment)
        }))
    }

    /// Makes a stopped server's data the start of a new cluster, with the members of `config`.
    /// It serves alone at first, and each other member gets its vote once it has caught up.
    pub fn seed(mut self) -> Result<ClusterId, StartError> {
        let Startup { config, files, wall_ms, .. } = self;
        let found = store::read(files).map_err(damage_or_other)?.filter(store::can_seed);
        let found =
            found.ok_or_else(|| StartError::NothingToSeed { dir: config.data_dir.clone() })?;
        if config.ensemble.as_ref().is_some_and(|ensemble| ensemble.own_line().is_observer) {
            let why = "a seed must vote; make this server a participant in its server.N line";
            return Err(ConfigError::new(why).into());
        }
        let members =
            config.ensemble.iter().flat_map(|ensemble| ensemble.members.clone()).collect();
        let cluster = ClusterId(self.rng.u64(1..));
        let seed = store::Seed { cluster, member: config.member(), members };
        seed.write(&found, self.resume(&found)?, files, wall_ms)?;
        Ok(cluster)
    }
}

fn check_owner(config: &Config, enrolment: &Enrolment) -> Result<(), StartError> {
    let (found, configured) = (enrolment.member, config.member());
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
    let (Some(ensemble), Some(_)) = (&config.ensemble, &found.summary.enrolment.founding) else {
        return;
    };
    if ensemble.bootstrap {
        tracing::warn!(
            "--bootstrap is for the very first start only; remove it, or wiped members could found a second cluster"
        );
    }
    let roles = |members: &[Member]| {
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
