//! Holding a lock or a leadership, and knowing in time when it may be lost.
//!
//! A session lives for a whole timeout after the servers last heard of it. So a holder has a
//! quorum confirm its node every tenth of the timeout, and counts from when it *sent* the last
//! request that was confirmed. It rides out a short disconnection, and is warned at half the timeout.

use std::fmt;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::claim::{Claim, Ephemeral};
use crate::error::{Error, Result};
use crate::keeper::Background;
use crate::zk::{self, CheckWriter, Client};

/// Why a holder must stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// No quorum has answered for half the session timeout. Nobody else has been granted it yet.
    Unconfirmed,
    /// The session has ended.
    SessionEnded,
    /// One of its nodes was deleted.
    Deleted,
    /// The guard was released or dropped.
    Released,
}

impl Loss {
    fn of(error: &Error) -> Self {
        if matches!(error, Error::Removed(_)) { Self::Deleted } else { Self::SessionEnded }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Unconfirmed => "no server confirmed it for half the session timeout",
            Self::SessionEnded => "its session ended",
            Self::Deleted => "its node was deleted",
            Self::Released => "it was released",
        })
    }
}

/// How long a holder may go on unless its lease is confirmed again.
#[derive(Clone, Copy, Debug)]
pub struct Deadlines {
    /// When to begin stopping.
    pub stop: Instant,
    /// When to have stopped.
    pub revoke: Instant,
}

impl Deadlines {
    fn after(confirmed: Instant, session_timeout: Duration) -> Self {
        // A ZooKeeper follower reports activity up to half a tick late, which is at most a quarter
        // of the timeout. So the last third is not ours to count on.
        Self { stop: confirmed + session_timeout / 2, revoke: confirmed + session_timeout * 2 / 3 }
    }
}

/// Until when a lease is known to hold, and why it has ended if it has.
#[derive(Clone, Copy)]
struct Standing {
    deadlines: Deadlines,
    loss: Option<Loss>,
}

impl Standing {
    fn lose(&mut self, loss: Loss) {
        self.loss.get_or_insert(loss);
        if loss != Loss::Unconfirmed {
            let now = Instant::now();
            self.deadlines = Deadlines { stop: now, revoke: now };
        }
    }
}

/// A view of a held lock or leadership. Once lost, it stays lost.
#[derive(Clone)]
pub struct Lease {
    node: Ephemeral,
    standing: watch::Receiver<Standing>,
}

impl Lease {
    /// A fencing token, above that of every earlier holder that this one excludes.
    ///
    /// No warning reaches a process that is frozen. So pass the token to whatever the lock protects,
    /// and have that refuse a token below the highest it has seen.
    pub fn token(&self) -> i64 {
        self.node.czxid()
    }

    /// The holder's own node, or the first of them.
    pub fn path(&self) -> &str {
        self.node.path()
    }

    /// The client of the session that holds it.
    pub fn client(&self) -> &Client {
        &self.node.client
    }

    /// Starts a transaction that commits only while the holder's session and node live.
    pub fn transaction(&self) -> Result<CheckWriter<'_>, zk::Error> {
        // A check of each node would shift the caller's results. So once another than the first is
        // known to be gone, the one check asks for a version that the first does not have.
        let version = (self.loss() == Some(Loss::Deleted)).then_some(i32::MAX);
        self.node.client.new_check_writer(self.node.path(), version)
    }

    /// Why the holder must stop, or `None` while it may go on.
    pub fn loss(&self) -> Option<Loss> {
        let standing = *self.standing.borrow();
        // The clock is read here because a process that was frozen may run before its timers do.
        standing.loss.or((Instant::now() >= standing.deadlines.stop).then_some(Loss::Unconfirmed))
    }

    /// Waits until the holder must stop.
    pub async fn lost(&self) -> Loss {
        let mut standing = self.standing.clone();
        let loss = standing
            .wait_for(|standing| standing.loss.is_some())
            .await
            .map(|standing| standing.loss);
        loss.ok().flatten().unwrap_or(Loss::Released)
    }

    /// The present deadlines.
    pub fn deadlines(&self) -> Deadlines {
        self.standing.borrow().deadlines
    }

    /// Waits until the deadlines have moved since this was last called.
    pub async fn deadlines_moved(&mut self) {
        if self.standing.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits until the time for stopping is over.
    pub(crate) async fn revoked(&self) {
        self.lost().await;
        sleep_until(self.deadlines().revoke).await;
    }
}

/// Holds a lock or a leadership until released or dropped. It dereferences to its [`Lease`].
///
/// Losing the lease does not delete its nodes: others wait for the release, or the session's end.
#[must_use = "dropping a guard releases it"]
pub struct Guard {
    lease: Lease,
    monitor: Monitor,
    claim: Claim,
}

impl Guard {
    pub(crate) async fn grant(mut claim: Claim) -> Result<Self> {
        let session_timeout = claim.node.client.session_timeout();
        while claim.confirmed.elapsed() > session_timeout / 4 {
            claim.confirmed = claim.node.confirm().await?;
        }
        let first =
            Standing { deadlines: Deadlines::after(claim.confirmed, session_timeout), loss: None };
        let (sender, standing) = watch::channel(first);
        let task = Background::spawn(monitor(claim.node.clone(), claim.confirmed, sender.clone()));
        Ok(Self {
            lease: Lease { node: claim.node.clone(), standing },
            monitor: Monitor { sender, _task: task },
            claim,
        })
    }

    /// Deletes the nodes and waits for that. Dropping the guard does the same in the background.
    pub async fn release(self) -> Result<()> {
        drop(self.monitor);
        self.claim.release().await
    }
}

impl std::ops::Deref for Guard {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

/// The task that renews a lease's standing.
struct Monitor {
    sender: watch::Sender<Standing>,
    _task: Background,
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.sender.send_modify(|standing| standing.lose(Loss::Released));
    }
}

async fn monitor(node: Ephemeral, confirmed: Instant, standing: watch::Sender<Standing>) {
    let loss = tokio::select! {
        biased;
        outcome = node.deleted() => outcome.map_or(Loss::SessionEnded, |()| Loss::Deleted),
        loss = renew(&node, confirmed, &standing) => loss,
    };
    standing.send_modify(|standing| standing.lose(loss));
}

async fn renew(
    node: &Ephemeral,
    mut confirmed: Instant,
    standing: &watch::Sender<Standing>,
) -> Loss {
    let session_timeout = node.client.session_timeout();
    loop {
        sleep_until(confirmed + session_timeout / 10).await;
        let stop = Deadlines::after(confirmed, session_timeout).stop;
        confirmed = match tokio::time::timeout_at(stop, node.confirm()).await {
            Ok(Ok(sent)) if Instant::now() < stop => sent,
            Ok(Err(error)) => return Loss::of(&error),
            _ => return Loss::Unconfirmed,
        };
        standing.send_modify(|standing| {
            standing.deadlines = Deadlines::after(confirmed, session_timeout)
        });
    }
}
