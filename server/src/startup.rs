//! From a data directory to a sequencer's starting point, and the ways in which a start can fail.

use std::io;
use std::path::PathBuf;

use fastrand::Rng;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::LogWriter;
use ringkeeper_storage::membership::{ClusterId, Enrolment, MemberId, lines, participants, roles};
use ringkeeper_storage::recovery::Recovered;
use ringkeeper_storage::zookeeper::Imported;
use ringkeeper_storage::zookeeper::takeover::{self, Predecessor};
use ringkeeper_storage::{State, StoreError, store};

use crate::cluster::message::{Configuration, Estate, OfferedBase};
use crate::cluster::{Inheritance, Opened, doubt_directory};
use crate::config::{Config, ConfigError, Ensemble};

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
    #[error("the server does not answer: {0}")]
    NoAnswer(io::Error),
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
            Listen { .. } | NoAnswer(_) | System(_) | Failed(_) => 1,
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
        store::check_directories(files)?;
        let predecessor = Predecessor::new(&config.data_dir, &config.log_dir, files);
        let imported = match config.ensemble {
            None => predecessor.take_over_alone()?,
            Some(_) => None,
        };
        // An observer could not lead, and so could not hand the data back.
        let has_peers = config.ensemble.as_ref().is_some_and(|ensemble| {
            participants(&ensemble.members).any(|participant| participant != ensemble.me)
        });
        let found = match self.read(imported) {
            Err(error) if error.is_damage() && has_peers => {
                // What is left of a log may be from before its standalone server became a member.
                let owner = store::owner(files)?.filter(|owner| owner.member.is_some());
                owner.map_or(Ok(()), |owner| check_owner(config, &owner))?;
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
        if must_convert(config, &found) {
            return self.convert(found, &predecessor);
        }
        check_owner(config, &found.summary.enrolment)?;
        let Some(ensemble) = &config.ensemble else {
            return Ok(Opened { log: self.resume(&found)?, found, may_found, inheritance: None });
        };
        doubt_directory(&mut found, &mut self.rng);
        note_file(ensemble, &mut found);
        let imported = predecessor.inherit(&mut found.summary, &mut self.rng)?;
        let inheritance = imported.map(|it| inheritance(config, ensemble, it)).transpose()?;
        let log = self.resume(&found)?;
        predecessor.keep_stopped(inheritance.as_ref().map(|_| found.summary.enrolment.disk))?;
        Ok(Opened { found, log, may_found, inheritance })
    }

    /// Goes on as a member with a standalone server's data and sessions, or the reverse.
    fn convert(
        mut self,
        mut found: Recovered,
        predecessor: &Predecessor<'_>,
    ) -> Result<Opened, StartError> {
        let lone = self.lone()?;
        predecessor.check()?;
        let mut log = self.resume(&found)?;
        if let Some(ensemble) = &self.config.ensemble {
            doubt_directory(&mut found, &mut self.rng);
            note_file(ensemble, &mut found);
            tracing::info!(
                "this standalone server is now server {}, and votes alone until others have caught up",
                ensemble.me
            );
        }
        lone.convert(&mut found, &mut log, self.files)?;
        Ok(Opened { found, log, may_found: false, inheritance: None })
    }

    fn lone(&self) -> Result<store::Lone, ConfigError> {
        let config = self.config;
        if config.ensemble.as_ref().is_some_and(|ensemble| ensemble.own_line().is_observer) {
            let why = "only this server has the data, so it must vote; make it a participant";
            return Err(ConfigError::new(why));
        }
        let (member, members) = (config.member(), config.members().to_vec());
        Ok(store::Lone { member, members, wall_ms: self.wall_ms })
    }

    fn resume(&mut self, found: &Recovered) -> Result<LogWriter, StoreError> {
        store::make_room(self.files, found, self.config.storage.retained_snapshots)?;
        store::resume(self.files, found, self.config.storage.segment_bytes, self.rng.fork())
    }

    /// Returns `None` for a directory that is empty. `imported` saves loading its base.
    fn read(&mut self, imported: Option<State>) -> Result<Option<Recovered>, StoreError> {
        if let Some(mut found) = store::read(self.files)? {
            found.state.renew_epoch(self.wall_ms);
            return Ok(Some(found));
        }
        let base = if imported.is_some() { imported } else { store::new_base(self.files)? };
        Ok(base.map(|mut base| {
            base.renew_epoch(self.wall_ms);
            let enrolment =
                store::first_enrolment(self.config.member(), Some(&base), &mut self.rng);
            store::fresh_on(base, enrolment)
        }))
    }

    /// Makes a stopped server's data the start of a new cluster, with the members of `config`.
    /// It serves alone at first, and each other member gets its vote once it has caught up.
    pub fn seed(mut self) -> Result<ClusterId, StartError> {
        let Startup { config, files, .. } = self;
        let found = store::read(files).map_err(damage_or_other)?.filter(store::can_seed);
        let mut found =
            found.ok_or_else(|| StartError::NothingToSeed { dir: config.data_dir.clone() })?;
        let (lone, cluster) = (self.lone()?, ClusterId(self.rng.u64(1..)));
        let mut log = self.resume(&found)?;
        lone.seed(cluster, &mut found, &mut log, files)?;
        Ok(cluster)
    }
}

/// A member's copy may be from before others got their votes, so it never becomes standalone.
fn must_convert(config: &Config, found: &Recovered) -> bool {
    let was_member = found.summary.enrolment.member.is_some();
    was_member != config.ensemble.is_some()
        && store::can_convert(found)
        && !(was_member && found.is_copy)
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

/// Remembers when the list in the file was last edited, and warns of settings that are out of date.
fn note_file(ensemble: &Ensemble, found: &mut Recovered) {
    let (list, filed) = (roles(&ensemble.members), &mut found.roster.filed);
    if filed.as_ref().is_none_or(|(known, _)| *known != list) {
        *filed = Some((list, filed.as_ref().map_or(0, |_| found.state.zxid().0)));
    }
    if found.summary.enrolment.founding.is_none() {
        return;
    }
    if ensemble.bootstrap {
        tracing::warn!(
            "--bootstrap is for the very first start only; remove it, or wiped members could found a second cluster"
        );
    }
    let logged = found.state.membership();
    if !logged.is_standalone() && roles(&logged.members) != roles(&ensemble.members) {
        tracing::warn!(
            "the server.N lines differ from the cluster's membership, and /ready says what is awaited: {}",
            logged.text().replace('\n', ", ")
        );
    }
}

/// Adds the lists of members that ZooKeeper's files show: its own file's, and any that a reconfig
/// had proposed.
fn inheritance(
    config: &Config,
    ensemble: &Ensemble,
    imported: Imported,
) -> Result<Box<Inheritance>, ConfigError> {
    let Imported { base, epoch, config: logged, .. } = imported;
    let (version, members) = (ensemble.version, ensemble.members.clone());
    let mut configurations = vec![Configuration { version, is_committed: true, members }];
    for text in [logged, ensemble.read_next_file()?].iter().filter(|_| config.has_reconfig()) {
        let unreadable =
            |why| ConfigError::new(format!("cannot read ZooKeeper's last reconfig: {why}"));
        let (version, members) = lines::parse_all(text).map_err(unreadable)?;
        let proposed = Configuration { version, is_committed: false, members };
        configurations.extend((version > ensemble.version).then_some(proposed));
    }
    let estate = Estate {
        epoch,
        base: OfferedBase::of(&base).expect("an import is a base"),
        configurations,
    };
    Ok(Inheritance { base, estate }.into())
}
