//! Leader election. Candidates lead in order of arrival, and stand again if their session expires.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::contender::{self, LATCH, MUTEX};
use crate::error::{Result, found, retry};
use crate::keeper::{Deadline, Keeper};
use crate::lease::{Guard, Lease};
use crate::lock::Contest;
use crate::look::Look;
use crate::tree::join;
use crate::virtual_child::{self, GRANTED};

async fn campaign(contest: &Contest, marker: &str) -> Result<Guard> {
    let never = Deadline::after(Duration::MAX, &contest.path);
    // One node, since Curator lists each child of an election as a candidate.
    let markers = [marker];
    contest.keeper.persist(|session| contest.queue(session, &markers, &never)).await
}

async fn current_leader(contest: &Contest) -> Result<Option<String>> {
    let client = contest.keeper.client().await?;
    loop {
        let look = retry(|| Look::take(&client, &contest.path)).await?;
        let line = contender::line_up(&look.children);
        let mut nodes = line.iter().map(|candidate| join(&contest.path, candidate.name));
        let Some(mut first) = nodes.clone().next() else { return Ok(None) };
        // One that has resigned is still listed for a moment after the next has been told.
        while look.has_grants
            && let Some(node) = nodes.next()
        {
            let granted = virtual_child::path(&node, GRANTED);
            if retry(|| client.check_stat(&granted)).await?.is_some() {
                first = node;
                break;
            }
        }
        if let Some((id, _)) = found(retry(|| client.get_data(&first)).await)? {
            return Ok(Some(String::from_utf8_lossy(&id).into_owned()));
        }
    }
}

/// An election whose winner leads until it resigns or loses. Its nodes are those of Curator's `LeaderLatch`.
#[derive(Clone)]
pub struct LeaderLatch(Contest);

impl LeaderLatch {
    /// A candidate called `id` in the election at `path`.
    pub fn new(keeper: &Keeper, path: &str, id: &str) -> Self {
        Self(Contest::new(keeper, path).with_label(id))
    }

    /// Stands, and waits to lead. [`Lease::lost`] tells the leader when it has lost, and releasing
    /// the guard resigns. Dropping the future withdraws.
    pub async fn lead(&self) -> Result<Guard> {
        campaign(&self.0, LATCH).await
    }

    /// The id of the leader, if anyone stands.
    pub async fn leader(&self) -> Result<Option<String>> {
        current_leader(&self.0).await
    }
}

/// An election whose winner runs a task and then stands again. Its nodes are those of Curator's `LeaderSelector`.
#[derive(Clone)]
pub struct LeaderSelector(Contest);

impl LeaderSelector {
    /// A candidate called `id` in the election at `path`.
    pub fn new(keeper: &Keeper, path: &str, id: &str) -> Self {
        Self(Contest::new(keeper, path).with_label(id))
    }

    /// Runs `term` each time this candidate leads. `Continue` requeues it, and `Break` withdraws it.
    ///
    /// A term should end when [`Lease::lost`] returns. One that is still running when another
    /// candidate could be elected is dropped, and the candidate requeues.
    pub async fn run<T, F>(&self, mut term: impl FnMut(Lease) -> F) -> Result<T>
    where
        F: Future<Output = ControlFlow<T>>,
    {
        loop {
            let guard = campaign(&self.0, MUTEX).await?;
            let next = tokio::select! {
                biased;
                next = term(Lease::clone(&guard)) => next,
                () = guard.revoked() => ControlFlow::Continue(()),
            };
            guard.release().await?;
            if let ControlFlow::Break(value) = next {
                return Ok(value);
            }
        }
    }

    /// The id of the leader, if anyone stands.
    pub async fn leader(&self) -> Result<Option<String>> {
        current_leader(&self.0).await
    }
}
