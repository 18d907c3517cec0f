//! Local copies of a node, its children or its subtree.
//!
//! An event only says which node to read again. Reads of one session never go back in time, so the
//! copy converges whatever events were merged. After any gap in the connection, all is read again.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use tokio::sync::watch;

use crate::error::{Error, Result, found, retry};
use crate::follow::follow;
use crate::keeper::{Background, Keeper};
use crate::tree::{self, PIPELINE_DEPTH, Subtree};
use crate::zk::{self, AddWatchMode, Client, EventType, SessionState, Stat};

/// A node as last read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its full path.
    pub path: String,
    /// Its data. Null data reads as empty.
    pub data: Arc<[u8]>,
    /// Its `Stat` when that data was read. The fields about children and the ACL may be older.
    pub stat: Stat,
}

/// How a node differs from when [`Cache::next_change`] last reported it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// It is new.
    Added(Node),
    /// Its data was set, or it was deleted and created again.
    Updated(Node),
    /// It is gone. This is how it was last reported.
    Removed(Node),
}

/// How much a cache copies.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Node,
    Children,
    Tree,
}

/// The copy, and the changes that its reader has yet to be told of.
#[derive(Default)]
struct Contents {
    nodes: BTreeMap<String, Node>,
    /// What was last reported of each node that has changed since. Changes to one node merge, so
    /// a slow reader costs at most a second copy.
    unreported: BTreeMap<String, Option<Node>>,
    loaded: bool,
    failure: Option<Error>,
}

impl Contents {
    fn update(&mut self, path: String, node: Option<Node>) {
        let version = |node: &Option<Node>| node.as_ref().map(|node| node.stat.mzxid);
        let before = match &node {
            Some(node) => self.nodes.insert(path.clone(), node.clone()),
            None => self.nodes.remove(&path),
        };
        let reported = self.unreported.remove(&path).unwrap_or(before);
        if version(&reported) != version(&node) {
            self.unreported.insert(path, reported);
        }
    }

    fn take_change(&mut self) -> Option<Change> {
        let (path, reported) = self.unreported.pop_first()?;
        match (reported, self.nodes.get(&path).cloned()) {
            (None, now) => now.map(Change::Added),
            (Some(_), Some(now)) => Some(Change::Updated(now)),
            (Some(before), None) => Some(Change::Removed(before)),
        }
    }
}

/// A copy that keeps itself up to date, through reconnections and expired sessions.
///
/// The path need not exist. Nodes below it that the session may not read are left out. While no
/// server can be reached, the copy stays as it was, and the constructors wait.
pub struct Cache {
    copy: watch::Sender<Contents>,
    _task: Background,
}

impl Cache {
    /// Copies the node at `path`.
    pub async fn node(keeper: &Keeper, path: &str) -> Result<Self> {
        Self::start(keeper, path, Scope::Node).await
    }

    /// Copies the children of `path`, with their data.
    pub async fn children(keeper: &Keeper, path: &str) -> Result<Self> {
        Self::start(keeper, path, Scope::Children).await
    }

    /// Copies `path` and everything under it.
    pub async fn tree(keeper: &Keeper, path: &str) -> Result<Self> {
        Self::start(keeper, path, Scope::Tree).await
    }

    async fn start(keeper: &Keeper, path: &str, scope: Scope) -> Result<Self> {
        let copy = watch::Sender::new(Contents::default());
        let (keeper, copier) =
            (keeper.clone(), Copier { root: path.to_owned(), scope, copy: copy.clone() });
        let task = Background::spawn(async move {
            let Err(failure) = keeper.persist(|session| copier.run(session.client)).await;
            copier.copy.send_modify(|copy| copy.failure = Some(failure));
        });
        let cache = Self { copy, _task: task };
        cache.wait_for(|copy| copy.loaded).await?;
        Ok(cache)
    }

    async fn wait_for(&self, ready: impl Fn(&Contents) -> bool) -> Result<()> {
        let mut updates = self.copy.subscribe();
        let copy = updates.wait_for(|copy| ready(copy) || copy.failure.is_some()).await;
        let copy = copy.expect("the cache holds a sender");
        copy.failure.clone().map_or(Ok(()), Err)
    }

    /// The node with this full path.
    pub fn get(&self, path: &str) -> Option<Node> {
        self.copy.borrow().nodes.get(path).cloned()
    }

    /// Every node, sorted by path.
    pub fn nodes(&self) -> Vec<Node> {
        self.copy.borrow().nodes.values().cloned().collect()
    }

    /// Waits for a change. What was there at the start comes first, as [`Change::Added`].
    ///
    /// Changes come in order of path, not of time. Dropping the future loses none. An error, such
    /// as refused credentials, means that the cache has stopped.
    pub async fn next_change(&mut self) -> Result<Change> {
        loop {
            self.wait_for(|copy| !copy.unreported.is_empty()).await?;
            let mut change = None;
            self.copy.send_modify(|copy| change = copy.take_change());
            if let Some(change) = change {
                return Ok(change);
            }
        }
    }
}

/// The task that keeps a copy up to date.
struct Copier {
    root: String,
    scope: Scope,
    copy: watch::Sender<Contents>,
}

impl Copier {
    async fn run(&self, client: Client) -> Result<Infallible> {
        let mode = if self.scope == Scope::Node {
            AddWatchMode::Persistent
        } else {
            AddWatchMode::PersistentRecursive
        };
        let mut batches = follow(&client, &self.root, mode).await?.ready_chunks(PIPELINE_DEPTH);
        self.reload(&client).await?;
        while let Some(events) = batches.next().await {
            let (states, changes): (Vec<_>, Vec<_>) =
                events.into_iter().partition(|event| event.event_type == EventType::Session);
            if states.iter().any(|event| event.session_state != SessionState::Disconnected) {
                self.reload(&client).await?;
            } else {
                let changes = changes
                    .into_iter()
                    .filter(|event| event.event_type != EventType::NodeChildrenChanged);
                self.refresh(&client, changes.map(|event| event.path).collect()).await?;
            }
        }
        Err(zk::Error::SessionExpired.into())
    }

    async fn reload(&self, client: &Client) -> Result<()> {
        // A new session may be on a server that is behind what the copy already holds.
        retry(|| client.sync(&self.root)).await?;
        let max_depth = match self.scope {
            Scope::Node => 0,
            Scope::Children => 1,
            Scope::Tree => usize::MAX,
        };
        let mut paths: BTreeSet<_> = self.copy.borrow().nodes.keys().cloned().collect();
        if let Some(subtree) = found(Subtree::read(client, &self.root, max_depth).await)? {
            paths.extend(subtree.paths());
        }
        self.refresh(client, paths).await
    }

    async fn refresh(&self, client: &Client, mut paths: BTreeSet<String>) -> Result<()> {
        paths.retain(|path| self.covers(path));
        let read = |path: String| async move { (retry(|| client.get_data(&path)).await, path) };
        let mut answers = stream::iter(paths).map(read).buffered(PIPELINE_DEPTH);
        let mut updates = Vec::new();
        while let Some((answer, path)) = answers.next().await {
            let node = match answer {
                Err(zk::Error::NoAuth) if path != self.root => None,
                answer => found(answer)?.map(|(data, stat)| Node {
                    path: path.clone(),
                    data: data.into(),
                    stat,
                }),
            };
            updates.push((path, node));
        }
        self.copy.send_modify(|copy| {
            updates.into_iter().for_each(|(path, node)| copy.update(path, node));
            copy.loaded = true;
        });
        Ok(())
    }

    fn covers(&self, path: &str) -> bool {
        self.scope != Scope::Children
            || (path != self.root && tree::join(&self.root, tree::name(path)) == path)
    }
}
