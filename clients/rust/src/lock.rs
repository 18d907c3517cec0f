//! Locks. None is re-entrant, and waiting for any of them can be cancelled by dropping the future.
//!
//! All stand in one line, so any two on a path exclude each other unless both are readers. Their
//! nodes are named so that the locks of Curator, kazoo and go-zookeeper wait for them too.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::sleep_until;

use crate::claim::Claim;
use crate::contender::{self, FIXED_NAME, MUTEX_NODES, READ_NODES, WRITE_NODES};
use crate::error::{Error, Result, found, is_interrupted, retry};
use crate::keeper::{Deadline, Keeper, Session};
use crate::lease::Guard;
use crate::look::Look;
use crate::tree::join;
use crate::virtual_child::{self, GRANTED};
use crate::zk::{self, Client, EventType, StateWatcher};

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

    async fn acquire_in_turn(&self, markers: &[&str], timeout: Duration) -> Result<Guard> {
        let deadline = Deadline::after(timeout, &self.path);
        self.keeper.within(&deadline, |session| self.queue(session, markers, &deadline)).await
    }

    async fn join_line(&self, session: &Session, markers: &[&str]) -> Result<Claim> {
        Claim::sequential(session, &self.path, markers, self.label.as_bytes()).await
    }

    pub async fn queue(
        &self,
        session: Session,
        markers: &[&str],
        deadline: &Deadline,
    ) -> Result<Guard> {
        let mut claim = self.join_line(&session, markers).await?;
        match self.await_turn(&mut claim, markers.len(), deadline).await {
            Ok(()) => Guard::grant(claim).await,
            Err(error) => claim.release().await.and(Err(error)),
        }
    }

    async fn await_turn(&self, claim: &mut Claim, nodes: usize, deadline: &Deadline) -> Result<()> {
        let client = &claim.node.client.clone();
        loop {
            let Look { children, has_grants, states } = match claim.first_look.take() {
                Some(look) => look,
                None => retry(|| Look::take(client, &self.path)).await?,
            };
            claim.node.has_grants = has_grants;
            let line = contender::line_up(&children);
            // With a node missing, some library would not wait for this holder.
            let position = line.iter().position(|it| it.name == claim.name() && it.nodes == nodes);
            let position = position.ok_or_else(|| Error::Removed(claim.node.path().to_owned()))?;
            let ahead = match contender::blocker(&line, position) {
                Some(ahead) => ahead.name,
                None if self.is_fixed_node_held(client, &children).await? => FIXED_NAME,
                None => return Ok(()),
            };
            if !has_grants {
                await_change(client, &join(&self.path, ahead), deadline).await?;
            } else if await_grant(claim, states, deadline).await? {
                return Ok(());
            }
        }
    }

    /// A lasting child of that name is no holder: it may well be the path of another lock.
    async fn is_fixed_node_held(&self, client: &Client, children: &[String]) -> Result<bool> {
        if !children.iter().any(|name| name == FIXED_NAME) {
            return Ok(false);
        }
        let path = join(&self.path, FIXED_NAME);
        let stat = retry(|| client.check_stat(&path)).await?;
        Ok(stat.is_some_and(|stat| stat.ephemeral_owner != 0))
    }

    /// Only the head of the line takes the fixed node, so whoever has that waits for nobody.
    async fn queue_and_seize(&self, session: Session, deadline: &Deadline) -> Result<Guard> {
        let mut claim = self.join_line(&session, MUTEX_NODES).await?;
        match self.seize(&session, &mut claim, deadline).await {
            Ok(fixed) => {
                claim.absorb(fixed);
                Guard::grant(claim).await
            }
            Err(error) => claim.release().await.and(Err(error)),
        }
    }

    async fn seize(
        &self,
        session: &Session,
        place: &mut Claim,
        deadline: &Deadline,
    ) -> Result<Claim> {
        loop {
            self.await_turn(place, MUTEX_NODES.len(), deadline).await?;
            match Claim::named(session, &self.path, FIXED_NAME, &self.label).await {
                Err(Error::Client(zk::Error::NodeExists)) => {
                    deadline.check()?;
                    await_change(&session.client, &join(&self.path, FIXED_NAME), deadline).await?;
                }
                claim => return claim,
            }
        }
    }
}

/// Returns false if it must look at the line again, as after a reconnect.
async fn await_grant(
    claim: &mut Claim,
    mut states: StateWatcher,
    deadline: &Deadline,
) -> Result<bool> {
    let (client, path) =
        (claim.node.client.clone(), virtual_child::path(claim.node.path(), GRANTED));
    // `granted` speaks only of the first node, and a contender that lacks another must not hold.
    let others = Vec::from_iter(claim.node.paths().skip(1).map(|it| client.get_and_watch_data(it)));
    let turn = client.check_and_watch_stat(&path);
    let (others, (stat, turn)) =
        match async { Ok((try_join_all(others).await?, turn.await?)) }.await {
            Ok(watchers) => watchers,
            Err(error) if error == zk::Error::NoNode || is_interrupted(&error) => return Ok(false),
            Err(error) => return Err(Error::Client(error)),
        };
    let mut changes = FuturesUnordered::from_iter(others.into_iter().map(|it| it.2.changed()));
    let granted =
        async { stat.is_some() || turn.changed().await.event_type == EventType::NodeCreated };
    let outcome = deadline.limit(async {
        tokio::select! {
            biased;
            Some(_) = changes.next() => Ok(false),
            is_granted = granted => Ok(is_granted),
            _ = states.changed() => Ok(false),
            error = keep_confirmed(claim) => Err(error),
        }
    });
    outcome.await?
}

/// A lease needs a recent confirmation, and getting one after the grant would take a commit.
async fn keep_confirmed(claim: &mut Claim) -> Error {
    loop {
        sleep_until(claim.confirmed + claim.node.client.session_timeout() / 5).await;
        match claim.node.confirm().await {
            Ok(sent) => claim.confirmed = sent,
            Err(error) => return error,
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

/// A [`FairLock`] whose holder also has the ephemeral node `<path>/lock`, and so keeps out programs
/// that lock by creating that node.
///
/// go-zookeeper's `Lock` fails on a child without a number, so beside that use [`FairLock`].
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
        self.0.keeper.within(&deadline, |session| self.0.queue_and_seize(session, &deadline)).await
    }
}

/// A lock granted in order of arrival, where each waiter watches only the one before it.
///
/// It is the same lock as Curator's `InterProcessMutex`, and kazoo's and go-zookeeper's `Lock`, on
/// the same path.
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
        self.0.acquire_in_turn(MUTEX_NODES, timeout).await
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
        self.0.acquire_in_turn(READ_NODES, timeout).await
    }

    /// Waits until no earlier reader or writer is left.
    pub async fn write(&self) -> Result<Guard> {
        self.write_within(Duration::MAX).await
    }

    /// As [`write`](Self::write), or fails with [`Error::Timeout`] and leaves no node.
    pub async fn write_within(&self, timeout: Duration) -> Result<Guard> {
        self.0.acquire_in_turn(WRITE_NODES, timeout).await
    }
}
