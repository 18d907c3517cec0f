//! Locks. None is re-entrant, and waiting for any of them can be cancelled by dropping the future.

use std::time::Duration;

use crate::claim::Claim;
use crate::contender::{self, FIXED_NAME, MUTEX, READ, WRITE};
use crate::error::{Error, Result, found, retry};
use crate::keeper::{Deadline, Keeper, Session};
use crate::lease::Guard;
use crate::tree::join;
use crate::zk::{self, Client};

/// What every lock and election is made of.
#[derive(Clone)]
pub(crate) struct Contest {
    pub keeper: Keeper,
    pub path: String,
    pub label: String,
}

impl Contest {
    pub fn new(keeper: &Keeper, path: &str) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let label = format!("{} pid {}", host.display(), std::process::id());
        Self { keeper: keeper.clone(), path: path.to_owned(), label }
    }

    pub fn with_label(self, label: &str) -> Self {
        Self { label: label.to_owned(), ..self }
    }

    async fn acquire_in_turn(&self, marker: &str, timeout: Duration) -> Result<Guard> {
        let deadline = Deadline::after(timeout, &self.path);
        self.keeper.within(&deadline, |session| self.queue(session, marker, &deadline)).await
    }

    pub async fn queue(
        &self,
        session: Session,
        marker: &str,
        deadline: &Deadline,
    ) -> Result<Guard> {
        let claim = Claim::sequential(&session, &self.path, marker, self.label.as_bytes()).await?;
        match self.await_turn(&claim, deadline).await {
            Ok(()) => Guard::grant(claim).await,
            Err(error) => claim.release().await.and(Err(error)),
        }
    }

    async fn await_turn(&self, claim: &Claim, deadline: &Deadline) -> Result<()> {
        let client = &claim.node.client;
        loop {
            let children =
                found(retry(|| client.list_children(&self.path)).await)?.unwrap_or_default();
            let line = contender::line_up(&children);
            let position = line.iter().position(|contender| contender.name == claim.name());
            let position = position.ok_or_else(|| Error::Removed(claim.node.path.clone()))?;
            match contender::blocker(&line, position) {
                Some(ahead) => {
                    await_change(client, &join(&self.path, ahead.name), deadline).await?
                }
                None => return Ok(()),
            }
        }
    }

    async fn seize(&self, session: Session, deadline: &Deadline) -> Result<Guard> {
        loop {
            match Claim::named(&session, &self.path, FIXED_NAME, &self.label).await {
                Err(Error::Client(zk::Error::NodeExists)) => {
                    deadline.check()?;
                    await_change(&session.client, &join(&self.path, FIXED_NAME), deadline).await?;
                }
                claim => return Guard::grant(claim?).await,
            }
        }
    }
}

/// Reads the data because `exists` would leave a watch on a node that is already gone for good.
async fn await_change(client: &Client, path: &str, deadline: &Deadline) -> Result<()> {
    if let Some((_, _, watcher)) = found(retry(|| client.get_and_watch_data(path)).await)? {
        deadline.limit(watcher.changed()).await?;
    }
    Ok(())
}

/// The simplest lock: whoever creates the ephemeral node `<path>/lock` holds it.
///
/// A release wakes every waiter and any of them may win, so prefer [`FairLock`] under contention.
#[derive(Clone)]
pub struct ExclusiveLock(Contest);

impl ExclusiveLock {
    /// A lock at `path`, which is created when needed.
    pub fn new(keeper: &Keeper, path: &str) -> Self {
        Self(Contest::new(keeper, path))
    }

    /// Sets what `rkcli locks` shows as the owner. The default is the host name and process id.
    pub fn with_label(self, label: &str) -> Self {
        Self(self.0.with_label(label))
    }

    /// Waits for the lock.
    pub async fn acquire(&self) -> Result<Guard> {
        self.acquire_within(Duration::MAX).await
    }

    /// Waits for the lock, or fails with [`Error::Timeout`]. A timeout of zero tries once.
    pub async fn acquire_within(&self, timeout: Duration) -> Result<Guard> {
        let deadline = Deadline::after(timeout, &self.0.path);
        self.0.keeper.within(&deadline, |session| self.0.seize(session, &deadline)).await
    }
}

/// A lock granted in order of arrival, where each waiter watches only the one before it.
///
/// It is the same lock as Curator's `InterProcessMutex` on the same path.
#[derive(Clone)]
pub struct FairLock(Contest);

impl FairLock {
    /// A lock at `path`, which is created when needed.
    pub fn new(keeper: &Keeper, path: &str) -> Self {
        Self(Contest::new(keeper, path))
    }

    /// Sets what `rkcli locks` shows as the owner. The default is the host name and process id.
    pub fn with_label(self, label: &str) -> Self {
        Self(self.0.with_label(label))
    }

    /// Waits for the lock.
    pub async fn acquire(&self) -> Result<Guard> {
        self.acquire_within(Duration::MAX).await
    }

    /// Waits for the lock, or fails with [`Error::Timeout`] and leaves no node. Zero tries once.
    pub async fn acquire_within(&self, timeout: Duration) -> Result<Guard> {
        self.0.acquire_in_turn(MUTEX, timeout).await
    }
}

/// Readers together or one writer, in order of arrival, so that writers do not starve.
///
/// It is the same lock as Curator's `InterProcessReadWriteLock` on the same path.
#[derive(Clone)]
pub struct ReadWriteLock(Contest);

impl ReadWriteLock {
    /// A lock at `path`, which is created when needed.
    pub fn new(keeper: &Keeper, path: &str) -> Self {
        Self(Contest::new(keeper, path))
    }

    /// Sets what `rkcli locks` shows as the owner. The default is the host name and process id.
    pub fn with_label(self, label: &str) -> Self {
        Self(self.0.with_label(label))
    }

    /// Waits until no earlier writer is left.
    pub async fn read(&self) -> Result<Guard> {
        self.read_within(Duration::MAX).await
    }

    /// As [`read`](Self::read), or fails with [`Error::Timeout`] and leaves no node.
    pub async fn read_within(&self, timeout: Duration) -> Result<Guard> {
        self.0.acquire_in_turn(READ, timeout).await
    }

    /// Waits until no earlier reader or writer is left.
    pub async fn write(&self) -> Result<Guard> {
        self.write_within(Duration::MAX).await
    }

    /// As [`write`](Self::write), or fails with [`Error::Timeout`] and leaves no node.
    pub async fn write_within(&self, timeout: Duration) -> Result<Guard> {
        self.0.acquire_in_turn(WRITE, timeout).await
    }
}
