//! A barrier that opens when enough parties wait at it.

use std::time::Duration;

use crate::claim::Claim;
use crate::error::{Result, retry};
use crate::keeper::{Deadline, Keeper, Session};
use crate::tree::join;
use crate::zk::{self, CreateMode};

const PARTY: &str = "party-";
const OPEN: &str = "open";

/// Holds parties back until a given number of them wait at once. One that dies or gives up no longer counts.
///
/// It then stays open, so that a party that was disconnected at that moment passes too. Use a path
/// for each round, and delete it afterwards.
#[derive(Clone)]
pub struct Barrier {
    keeper: Keeper,
    path: String,
    parties: usize,
}

impl Barrier {
    /// A barrier at `path` for this many parties.
    pub fn new(keeper: &Keeper, path: &str, parties: usize) -> Self {
        Self { keeper: keeper.clone(), path: path.to_owned(), parties }
    }

    /// Joins, and waits for the barrier to open.
    pub async fn wait(&self) -> Result<()> {
        self.wait_within(Duration::MAX).await
    }

    /// As [`wait`](Self::wait), or fails with [`Error::Timeout`](crate::Error::Timeout) and leaves no node.
    pub async fn wait_within(&self, timeout: Duration) -> Result<()> {
        let deadline = &Deadline::after(timeout, &self.path);
        let take_part = |session| async move {
            let claim = Claim::sequential(&session, &self.path, &[PARTY], b"").await?;
            let outcome = self.await_opening(&session, deadline).await;
            claim.release().await.and(outcome)
        };
        self.keeper.within(deadline, take_part).await
    }

    async fn await_opening(&self, session: &Session, deadline: &Deadline) -> Result<()> {
        let (client, open) = (&session.client, join(&self.path, OPEN));
        // Counting once is enough: the last to arrive sees all the others.
        let children = retry(|| client.list_children(&self.path)).await?;
        if children.iter().filter(|name| name.contains(PARTY)).count() >= self.parties {
            return session.make_path(&open, CreateMode::Persistent).await;
        }
        let (None, watcher) = retry(|| client.check_and_watch_stat(&open)).await? else {
            return Ok(());
        };
        match deadline.limit(watcher.changed()).await?.event_type {
            zk::EventType::Session => Err(zk::Error::SessionExpired.into()),
            _ => Ok(()),
        }
    }
}
