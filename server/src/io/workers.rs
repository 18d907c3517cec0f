//! What works for the first core: the log's back end, and a thread for each kind of slow task.

use std::io;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use mio::unix::SourceFd;
use mio::{Interest, Registry};
use ringkeeper_storage::StoreError;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::GroupWrite;

use super::acceptor::Announcer;
use super::audit_file::AuditFile;
use super::bulk::DirectDisk;
use super::flusher::Flusher;
use super::linux::{Inbox, Tcp, WAKE_UP};
use super::ring::LogRing;
use super::{Event, Milestone, Task};
use crate::config::{Config, IoBackend, Tls};
use crate::jobs::Job;
use crate::startup::StartError;

/// The sequencer has at most one task of each kind under way.
const QUEUE_CAPACITY: usize = 4;
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// Both write the same bytes, and flush them with `fdatasync`.
enum Log {
    Ring(Box<LogRing>),
    Thread(Flusher),
}

/// The first core's handles on them.
pub struct Workers {
    log: Log,
    has_glommio: bool,
    urgent_jobs: Sender<Job>,
    other_jobs: Sender<Job>,
    audit_lines: Option<Sender<String>>,
    inbox: Inbox,
    main: Announcer,
}

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(body).map(drop)
}

/// Starts a thread that does one task at a time. A failure stops the server.
fn spawn_worker<T: Send + 'static>(
    name: &str,
    (inbox, main): (Inbox, Announcer),
    mut work: impl FnMut(T) -> Result<Event<Tcp>, String> + Send + 'static,
) -> io::Result<Sender<T>> {
    let (sender, tasks) = bounded(QUEUE_CAPACITY);
    let finish = move |task| match work(task) {
        Ok(event) => inbox.send(event),
        Err(why) => main.announce(Milestone::Failed(why)),
    };
    spawn(name, move || tasks.into_iter().for_each(finish)).map(|()| sender)
}

impl Workers {
    pub fn start_all(
        config: &Config,
        files: &Files,
        inbox: Inbox,
        main: Announcer,
    ) -> Result<Self, StartError> {
        let ring = match config.storage.backend {
            IoBackend::Threads => Err(io::Error::other("ioBackend=threads is set")),
            IoBackend::Auto => LogRing::new(files.clone()),
            IoBackend::IoUring => Ok(LogRing::new(files.clone()).map_err(StartError::NoIoUring)?),
        };
        let direct =
            ring.as_ref().map_err(ToString::to_string).and_then(|_| DirectDisk::new(files));
        match (&ring, &direct) {
            (Err(why), _) => tracing::info!("the log is flushed by a thread, not io_uring: {why}"),
            (_, Err(why)) => tracing::info!(
                "the log is flushed by io_uring; a plain thread writes snapshots: {why}"
            ),
            _ => tracing::info!("the log is flushed by io_uring, and glommio writes snapshots"),
        }
        let has_glommio = direct.is_ok();
        let bulk = direct
            .map_or_else(|_| files.clone(), |it| Files { disk: Arc::new(it), ..files.clone() });
        let ends = || (inbox.clone(), main.clone());
        let run = move |job: Job| job.run(&bulk).map(Event::Done).map_err(|it| it.to_string());
        let audit_lines = config.audit_log.clone().map(AuditFile::at).map(|mut file| {
            spawn_worker("audit", ends(), move |it: String| {
                file.append(&it).map(|()| Event::Audited)
            })
        });
        Ok(Workers {
            log: match ring {
                Ok(ring) => Log::Ring(ring.into()),
                Err(_) => Log::Thread(Flusher::spawn(files.clone(), inbox.clone())?),
            },
            has_glommio,
            urgent_jobs: spawn_worker("segments", ends(), run.clone())?,
            other_jobs: spawn_worker("snapshots", ends(), run)?,
            audit_lines: audit_lines.transpose()?,
            inbox,
            main,
        })
    }

    /// For the log and for bulk files, the name of what writes them.
    pub fn backends(&self) -> [(&'static str, &'static str); 2] {
        let log = if matches!(self.log, Log::Ring(_)) { "io_uring" } else { "threads" };
        [("log", log), ("bulk", if self.has_glommio { "io_uring" } else { "threads" })]
    }

    pub(super) fn register(&self, registry: &Registry) -> io::Result<()> {
        let Log::Ring(ring) = &self.log else { return Ok(()) };
        registry.register(&mut SourceFd(&ring.fd()), WAKE_UP, Interest::READABLE)
    }

    pub(super) fn write_log(&mut self, write: GroupWrite) -> Result<(), StoreError> {
        match &mut self.log {
            Log::Ring(ring) => ring.submit(write)?,
            Log::Thread(flusher) => flusher.submit(write),
        }
        Ok(())
    }

    pub(super) fn take_flushed(&mut self) -> Result<Option<GroupWrite>, StoreError> {
        match &mut self.log {
            Log::Ring(ring) => ring.completed(),
            Log::Thread(flusher) => flusher.completed(),
        }
    }

    pub(super) fn start(&self, task: Task) -> io::Result<()> {
        let is_queued = match task {
            Task::Run(job) if job.is_urgent() => self.urgent_jobs.try_send(job).is_ok(),
            Task::Run(job) => self.other_jobs.try_send(job).is_ok(),
            Task::Audit(lines) => {
                self.audit_lines.as_ref().is_some_and(|it| it.try_send(lines).is_ok())
            }
            // On a thread of its own, since it may hang.
            Task::Resolve(member, endpoint) => {
                let (inbox, name) = (self.inbox.clone(), (endpoint.host, endpoint.port));
                let addresses = move || name.to_socket_addrs().map(Iterator::collect);
                return spawn("resolver", move || inbox.send(Event::Resolved(member, addresses())));
            }
        };
        is_queued.then_some(()).ok_or_else(|| io::Error::other("a background thread has stopped"))
    }

    pub(super) fn announce(&self, milestone: Milestone) {
        self.main.announce(milestone);
    }
}

/// Starts a thread that loads renewed certificates. Open connections keep the ones they began with.
pub fn keep_renewed(tls: Option<&Tls>, whose: &'static str) -> io::Result<()> {
    let Some(Tls { context, renews: true, .. }) = tls.cloned() else { return Ok(()) };
    spawn("certificates", move || {
        loop {
            std::thread::sleep(RENEWAL_INTERVAL);
            match context.renew() {
                None => {}
                Some(Ok(())) => tracing::info!("loaded the renewed certificates for {whose}"),
                Some(Err(why)) => tracing::warn!("keeping the old certificates for {whose}: {why}"),
            }
        }
    })
}
