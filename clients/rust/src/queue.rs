//! A first-in, first-out queue.
//!
//! After a lost answer, the item itself proves nothing: a new one may have been taken already, and
//! a missing one may have been taken by someone else. So each put and take is a transaction that
//! also creates an ephemeral receipt. Sending it again fails on the receipt if it had worked.

use std::collections::BTreeSet;
use std::time::Duration;

use uuid::Uuid;

use crate::contender;
use crate::error::{Error, Result, found, is_interrupted, max_sends, retry};
use crate::keeper::{Deadline, Keeper, Session, uncancelled};
use crate::tree::join;
use crate::zk::{self, CreateMode, MultiWriteError, MultiWriteResult};

const ITEM_PREFIX: &str = "qn-";
const RECEIPTS: &str = "receipts";

/// A queue of byte strings, each of which is taken once, oldest first.
///
/// Taking removes the item, so one whose taker then crashes is not delivered again. Takers list
/// the queue, which suits up to tens of thousands of waiting items.
#[derive(Clone)]
pub struct Queue {
    keeper: Keeper,
    path: String,
    /// Items listed and not yet tried. Later ones sort after these, so one listing serves many takes.
    listed: BTreeSet<String>,
}

/// A change to the queue.
enum Step {
    Put(Vec<u8>),
    Take(String),
}

impl Queue {
    /// A queue at `path`, which is created when needed.
    pub fn new(keeper: &Keeper, path: &str) -> Self {
        Self { keeper: keeper.clone(), path: path.to_owned(), listed: BTreeSet::new() }
    }

    /// Appends an item, once.
    pub async fn put(&self, item: &[u8]) -> Result<()> {
        uncancelled(commit_once(
            self.keeper.session().await?,
            self.path.clone(),
            Step::Put(item.to_vec()),
        ))
        .await
    }

    /// Waits for the oldest item and removes it.
    ///
    /// Dropping the future can lose the item being taken. To stop waiting, use [`take_within`](Self::take_within).
    pub async fn take(&mut self) -> Result<Vec<u8>> {
        self.take_within(Duration::MAX).await
    }

    /// As [`take`](Self::take), or fails with [`Error::Timeout`] having taken nothing.
    ///
    /// A take that has been sent is seen through to its answer, even past the timeout.
    pub async fn take_within(&mut self, timeout: Duration) -> Result<Vec<u8>> {
        let deadline = Deadline::after(timeout, &self.path);
        let keeper = self.keeper.clone();
        loop {
            let (session, path, item) =
                keeper.within(&deadline, |session| self.oldest(session, &deadline)).await?;
            match uncancelled(commit_once(session, self.path.clone(), Step::Take(path))).await {
                Err(Error::Client(zk::Error::NoNode)) => {}
                outcome => return outcome.map(|()| item),
            }
        }
    }

    /// Reads the oldest item. Its name stays listed until it is seen to be gone, so that a take
    /// that fails does not skip it.
    async fn oldest(
        &mut self,
        session: Session,
        deadline: &Deadline,
    ) -> Result<(Session, String, Vec<u8>)> {
        loop {
            while let Some(name) = self.listed.first() {
                let path = join(&self.path, name);
                match found(retry(|| session.client.get_data(&path)).await)? {
                    Some((item, _)) => return Ok((session, path, item)),
                    None => self.listed.pop_first(),
                };
            }
            let Some((names, watcher)) =
                found(retry(|| session.client.list_and_watch_children(&self.path)).await)?
            else {
                session.make_path(&self.path, CreateMode::Persistent).await?;
                continue;
            };
            self.listed = names.into_iter().filter(|name| name.starts_with(ITEM_PREFIX)).collect();
            if self.listed.is_empty() {
                deadline.limit(watcher.changed()).await?;
            }
        }
    }
}

async fn commit_once(session: Session, queue: String, step: Step) -> Result<()> {
    let receipts = join(&queue, RECEIPTS);
    let receipt = join(&receipts, &Uuid::new_v4().to_string());
    let mut sends = 0;
    let outcome = loop {
        match send(&session, &queue, &receipt, &step).await {
            Ok(results) => break reject_if_unordered(&session, &queue, &results).await,
            Err(MultiWriteError::OperationFailed { index: 0, source: zk::Error::NodeExists }) => {
                break Ok(());
            }
            Err(MultiWriteError::OperationFailed { index: 0, source: zk::Error::NoNode }) => {
                session.make_path(&receipts, CreateMode::Persistent).await?;
            }
            Err(MultiWriteError::RequestFailed { source }) if is_interrupted(&source) => sends += 1,
            Err(MultiWriteError::RequestFailed { source: zk::Error::SessionExpired }) => {
                return Err(Error::OutcomeUnknown(queue));
            }
            Err(error) => return Err(zk::Error::from(error).into()),
        }
        if matches!(&step, Step::Put(item) if sends == max_sends(item)) {
            retry(|| session.client.sync(&receipt)).await?;
            let arrived = retry(|| session.client.check_stat(&receipt)).await?.is_some();
            break if arrived { Ok(()) } else { Err(Error::Undeliverable(queue)) };
        }
    };
    // The step has happened whatever becomes of this, and the receipt goes with the session at the latest.
    let _ = retry(|| session.client.delete(&receipt, None)).await;
    outcome
}

async fn send(
    session: &Session,
    queue: &str,
    receipt: &str,
    step: &Step,
) -> Result<Vec<MultiWriteResult>, MultiWriteError> {
    let mut transaction = session.client.new_multi_writer();
    transaction.add_create(receipt, b"", &session.options(CreateMode::Ephemeral))?;
    match step {
        Step::Put(item) => {
            let options = session.options(CreateMode::PersistentSequential);
            transaction.add_create(&join(queue, ITEM_PREFIX), item, &options)?;
        }
        Step::Take(path) => transaction.add_delete(path, None)?,
    }
    transaction.commit().await
}

/// Once the counter is spent, names repeat, and a taker could delete another item than it read.
async fn reject_if_unordered(
    session: &Session,
    queue: &str,
    results: &[MultiWriteResult],
) -> Result<()> {
    match results {
        [_, MultiWriteResult::Create { path, .. }] if contender::is_past_counter(path) => {
            let withdrawn = found(retry(|| session.client.delete(path, None)).await)?.is_some();
            if withdrawn { Err(Error::SequenceExhausted(queue.to_owned())) } else { Ok(()) }
        }
        _ => Ok(()),
    }
}
