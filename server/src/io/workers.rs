//! What works for the first core: the log's back end, and a thread for each kind of slow task.

use std::io;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use ringkeeper_storage::StoreError;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::jobs::Job;
use ringkeeper_storage::log::GroupWrite;

use super::audit_file::AuditFile;
use super::bulk::DirectDisk;
use super::flusher::Flusher;
use super::linux::{Inbox, Linux, Tcp};
use super::ring::LogRing;
use super::{Event, Milestone, Task};
use crate::config::{Config, IoBackend, Tls};
use crate::startup::StartError;

/// The sequencer has at most one task of each kind under way.
const QUEUE_CAPACITY: usize = 4;
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// Writes and flushes one group at a time. Both kinds write the same bytes, and use `fdatasync`.
pub(super) trait LogBackend: Send {
    fn submit(&mut self, write: GroupWrite) -> Result<(), StoreError>;
    fn completed(&mut self) -> Result<Option<GroupWrite>, StoreError>;
}

/// How any thread reaches the main one. An error stops the server.
pub type Announcer = Sender<Result<Milestone, StartError>>;

/// The first core's handles on them.
pub struct Workers {
    /// For the log and for bulk files, whether io_uring writes them.
    pub uses_io_uring: [bool; 2],
    pub(super) log: Box<dyn LogBackend>,
    pub(super) main: Announcer,
    urgent_jobs: Sender<Job>,
    other_jobs: Sender<Job>,
    audit_lines: Option<Sender<String>>,
    inbox: Inbox,
}

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(body).map(drop)
}

/// Starts a thread that does one task at a time.
fn spawn_worker<T: Send + 'static>(
    name: &str,
    (inbox, main): (Inbox, Announcer),
    mut work: impl FnMut(T) -> Result<Event<Tcp>, StartError> + Send + 'static,
) -> io::Result<Sender<T>> {
    let (sender, tasks) = bounded(QUEUE_CAPACITY);
    let finish = move |task| match work(task) {
        Ok(event) => inbox.send(event),
        Err(error) => _ = main.send(Err(error)),
    };
    spawn(name, move || tasks.into_iter().for_each(finish)).map(|()| sender)
}

impl Workers {
    pub fn new(config: &Config, files: &Files, core: &Linux, main: Announcer) -> io::Result<Self> {
        let ring = match config.storage.backend {
            IoBackend::Threads => Err(io::Error::other("ioBackend=threads is set")),
            _ => LogRing::new(files.clone(), core.poll.registry()),
        };
        let direct =
            ring.as_ref().map_err(ToString::to_string).and_then(|_| DirectDisk::new(files));
        match (&ring, &direct) {
            (Err(why), _) if config.storage.backend == IoBackend::IoUring => {
                return Err(io::Error::other(format!(
                    "ioBackend=io_uring is set, but io_uring is not available: {why}. It needs \
                     Linux 5.8 or later, the sysctl kernel.io_uring_disabled=0, and in a container \
                     a seccomp profile that allows it; or remove that setting, to flush from a thread"
                )));
            }
            (Err(why), _) => tracing::info!("the log is flushed by a thread, not io_uring: {why}"),
            (_, Err(why)) => tracing::info!(
                "the log is flushed by io_uring; a plain thread writes snapshots: {why}"
            ),
            _ => tracing::info!("the log is flushed by io_uring, and glommio writes snapshots"),
        }
        let (uses_io_uring, inbox) = ([ring.is_ok(), direct.is_ok()], core.inbox.clone());
        let disk = direct.map_or_else(|_| Arc::clone(&files.disk), |it| Arc::new(it));
        let (bulk, ends) = (Files { disk, ..files.clone() }, || (inbox.clone(), main.clone()));
        let run = move |job: Job| job.run(&bulk).map(Event::Done).map_err(StartError::of_running);
        let audit_lines = config.audit_log.clone().map(AuditFile::at).map(|mut file| {
            spawn_worker("audit", ends(), move |it: String| {
                file.append(&it).and(Ok(Event::Audited))
            })
        });
        Ok(Workers {
            uses_io_uring,
            log: match ring {
                Ok(ring) => Box::new(ring),
                Err(_) => Box::new(Flusher::spawn(files.clone(), inbox.clone())?),
            },
            urgent_jobs: spawn_worker("segments", ends(), run.clone())?,
            other_jobs: spawn_worker("snapshots", ends(), run)?,
            audit_lines: audit_lines.transpose()?,
            inbox,
            main,
        })
    }

    pub(super) fn start(&self, task: Task) -> io::Result<()> {
        let is_queued = match task {
            Task::Run(job) if job.is_urgent() => self.urgent_jobs.try_send(job).is_ok(),
            Task::Run(job) => self.other_jobs.try_send(job).is_ok(),
            Task::Audit(lines) => {
                self.audit_lines.as_ref().is_some_and(|it| it.try_send(lines).is_ok())
            }
            Task::Rewrite(rewrite) => {
                let inbox = self.inbox.clone();
                return spawn("config", move || inbox.send(Event::Rewritten(rewrite.perform())));
            }
            // These two are on threads of their own, since they may hang.
            Task::Resolve(member, endpoint) => {
                let (inbox, name) = (self.inbox.clone(), (endpoint.host, endpoint.port));
                let addresses = move || name.to_socket_addrs().map(Iterator::collect);
                return spawn("resolver", move || inbox.send(Event::Resolved(member, addresses())));
            }
            Task::LogIn(serial, turn) => {
                let inbox = self.inbox.clone();
                return spawn("login", move || {
                    inbox.send(Event::LoggedIn(serial, turn.take().into()))
                });
            }
        };
        is_queued.then_some(()).ok_or_else(|| io::Error::other("a background thread has stopped"))
    }
}

/// Starts a thread that loads renewed certificates and revocation lists, for new connections.
pub fn keep_renewed(tls: Option<&Tls>, whose: &'static str) -> io::Result<()> {
    let Some(Tls { context, renews: true, .. }) = tls.cloned() else { return Ok(()) };
    spawn("certificates", move || {
        loop {
            match context.renew() {
                None => {}
                Some(Ok(())) => tracing::info!("loaded the renewed certificates for {whose}"),
                Some(Err(why)) => tracing::warn!("keeping the old certificates for {whose}: {why}"),
            }
            std::thread::sleep(RENEWAL_INTERVAL);
        }
    })
}
