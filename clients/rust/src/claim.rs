//! Ephemeral nodes that are never orphaned.
//!
//! The client's own `lock` does not serve: it recovers only from an orderly close, looks for its
//! node without a `sync`, and leaves the node behind if cancelled during the create.

use futures_util::future::{OptionFuture, join_all, select_all};
use tokio::time::Instant;
use uuid::Uuid;

use crate::contender;
use crate::error::{Error, Result, found, is_interrupted, max_sends, retry};
use crate::keeper::{Session, uncancelled};
use crate::look::Look;
use crate::tree::join;
use crate::virtual_child::{self, GRANTED};
use crate::zk::{self, Client, CreateMode, MultiWriteError, MultiWriteResult};

const ANY_VERSION: i32 = -1;

/// Identifies ephemeral nodes that stand or fall together, as opposed to any that have had their paths.
#[derive(Clone)]
pub(crate) struct Ephemeral {
    pub client: Client,
    /// Never empty. The first names the whole.
    nodes: Vec<Node>,
    /// They are a contender's, and the server was last seen to know `granted`.
    pub has_grants: bool,
}

/// A node that a claim has made.
#[derive(Clone)]
struct Node {
    path: String,
    czxid: i64,
    name_is_reused: bool,
}

impl Ephemeral {
    pub fn path(&self) -> &str {
        &self.nodes[0].path
    }

    pub fn czxid(&self) -> i64 {
        self.nodes[0].czxid
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|node| node.path.as_str())
    }

    /// Returns when any of the nodes is gone, or with an error when the session is.
    pub async fn deleted(&self) -> Result<(), zk::Error> {
        select_all(self.nodes.iter().map(|node| Box::pin(self.one_deleted(node)))).await.0
    }

    async fn one_deleted(&self, node: &Node) -> Result<(), zk::Error> {
        loop {
            match found(retry(|| self.client.get_and_watch_data(&node.path)).await)? {
                Some((_, stat, watcher)) if stat.czxid == node.czxid => {
                    drop(watcher.changed().await)
                }
                _ => return Ok(()),
            }
        }
    }

    /// Has a quorum confirm that session and nodes live, which a read cannot: a server that is cut
    /// off still answers reads. Returns a time at which they did.
    pub async fn confirm(&self) -> Result<Instant> {
        let check = || async {
            let sent = Instant::now();
            let mut checks = self.client.new_multi_writer();
            for node in &self.nodes {
                checks.add_check_version(&node.path, ANY_VERSION)?;
            }
            checks.commit().await?;
            Ok(sent)
        };
        match retry(check).await {
            Err(zk::Error::NoNode) => Err(Error::Removed(self.path().to_owned())),
            answer => Ok(answer?),
        }
    }

    async fn delete(self) -> Result<()> {
        // The next in line is told as these arrive. Whatever they leave gets a plain delete.
        if self.has_grants && self.nodes.iter().all(|node| !node.name_is_reused) {
            let paths = Vec::from_iter(self.paths().map(|path| virtual_child::path(path, GRANTED)));
            let answers = join_all(paths.iter().map(|path| self.client.delete(path, None))).await;
            if answers.iter().all(Result::is_ok) {
                return Ok(());
            }
        }
        match retry(|| self.delete_what_is_left()).await {
            Ok(()) | Err(zk::Error::SessionExpired) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn delete_what_is_left(&self) -> Result<(), zk::Error> {
        let mut left = Vec::new();
        for node in &self.nodes {
            // An earlier attempt may have worked, and the name may be the next holder's by now.
            if node.name_is_reused {
                self.client.sync(&node.path).await?;
                let stat = self.client.check_stat(&node.path).await?;
                if stat.is_none_or(|stat| stat.czxid != node.czxid) {
                    continue;
                }
            }
            left.push(node.path.as_str());
        }
        while !left.is_empty() {
            let mut deletes = self.client.new_multi_writer();
            left.iter().try_for_each(|path| deletes.add_delete(path, None))?;
            match deletes.commit().await {
                Ok(_) => break,
                Err(MultiWriteError::OperationFailed { index, source: zk::Error::NoNode }) => {
                    left.remove(index);
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

/// Owns ephemeral nodes, and deletes them when dropped.
pub(crate) struct Claim {
    pub node: Ephemeral,
    /// A time at which the session is known to have lived.
    pub confirmed: Instant,
    /// A contender's line, as it was just after the create.
    pub first_look: Option<Look>,
    released: bool,
}

impl Claim {
    /// Creates `<parent>/_c_<uuid>-<marker><sequence>`, which is how Curator names such nodes, for
    /// each marker and in one transaction.
    pub async fn sequential(
        session: &Session,
        parent: &str,
        markers: &[&str],
        data: &[u8],
    ) -> Result<Self> {
        let id = Uuid::new_v4();
        let names = markers.iter().map(|marker| format!("_c_{id}-{marker}")).collect();
        Self::create(session, parent, names, data.to_vec(), CreateMode::EphemeralSequential).await
    }

    /// Creates `<parent>/<name>`, or fails with `NodeExists`. A second line is added to the data,
    /// which tells this claim from others of the same session.
    pub async fn named(session: &Session, parent: &str, name: &str, label: &str) -> Result<Self> {
        let data = format!("{label}\n{}", Uuid::new_v4()).into_bytes();
        Self::create(session, parent, vec![name.to_owned()], data, CreateMode::Ephemeral).await
    }

    async fn create(
        session: &Session,
        parent: &str,
        names: Vec<String>,
        data: Vec<u8>,
        mode: CreateMode,
    ) -> Result<Self> {
        uncancelled(
            Creation { session: session.clone(), parent: parent.to_owned(), names, data, mode }
                .run(),
        )
        .await
    }

    pub fn name(&self) -> &str {
        crate::tree::name(self.node.path())
    }

    /// Takes over the nodes of another claim of the same session.
    pub fn absorb(&mut self, mut other: Self) {
        other.released = true;
        self.node.nodes.append(&mut other.node.nodes);
    }

    pub async fn release(mut self) -> Result<()> {
        self.released = true;
        uncancelled(self.node.clone().delete()).await
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // With no runtime the session is not served either, so it expires and takes the node along.
        if let (false, Ok(runtime)) = (self.released, tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.node.clone().delete());
        }
    }
}

/// A claim's nodes, and for a contender perhaps its first look at the line.
type Created = (Vec<Node>, Option<Look>);

/// All that it takes to create a claim's nodes, or to find them after a lost reply.
struct Creation {
    session: Session,
    parent: String,
    names: Vec<String>,
    data: Vec<u8>,
    mode: CreateMode,
}

impl Creation {
    async fn run(self) -> Result<Claim> {
        let confirmed = Instant::now();
        let (nodes, first_look) = self.create().await?;
        let is_spent = nodes.iter().any(|node| contender::is_past_counter(&node.path));
        let node = Ephemeral { client: self.session.client.clone(), nodes, has_grants: false };
        let claim = Claim { node, confirmed, first_look, released: false };
        if self.is_sequential() && is_spent {
            claim.release().await?;
            return Err(Error::SequenceExhausted(self.parent));
        }
        Ok(claim)
    }

    fn is_sequential(&self) -> bool {
        self.mode == CreateMode::EphemeralSequential
    }

    fn node(&self, path: String, czxid: i64) -> Node {
        Node { path, czxid, name_is_reused: !self.is_sequential() }
    }

    async fn create(&self) -> Result<Created> {
        let mut sends = 0;
        while sends < max_sends(&self.data) {
            match self.send().await {
                Ok(Some(created)) => return Ok(created),
                Err(zk::Error::NoNode) => {
                    self.session.make_path(&self.parent, CreateMode::Container).await?
                }
                Err(error) if !is_interrupted(&error) => return Err(error.into()),
                Ok(None) | Err(_) => match found(retry(|| self.find()).await)? {
                    Some(nodes) if !nodes.is_empty() => return Ok((nodes, None)),
                    _ => sends += 1,
                },
            }
        }
        Err(Error::Undeliverable(self.parent.clone()))
    }

    /// `None` if the nodes were made but the answer lacks their Stats, as older ZooKeepers' does.
    async fn send(&self) -> Result<Option<Created>, zk::Error> {
        let mut creates = self.session.client.new_multi_writer();
        let options = self.session.options(self.mode);
        for name in &self.names {
            creates.add_create(&join(&self.parent, name), &self.data, &options)?;
        }
        let is_contender =
            contender::Contender::parse(&format!("{}0000000000", self.names[0])).is_some();
        let commit = creates.commit();
        let look = is_contender.then(|| Look::take(&self.session.client, &self.parent));
        let nodes = commit.await?.into_iter().map(|result| match result {
            MultiWriteResult::Create { path, stat } if !stat.is_invalid() => {
                Some(self.node(path, stat.czxid))
            }
            _ => None,
        });
        let Some(nodes) = nodes.collect() else { return Ok(None) };
        Ok(Some((nodes, OptionFuture::from(look).await.and_then(Result::ok))))
    }

    /// Looks for the nodes of a create that got no answer.
    async fn find(&self) -> Result<Vec<Node>, zk::Error> {
        let client = &self.session.client;
        // The new connection may be to a server that has not applied the create yet.
        client.sync(&self.parent).await?;
        let children = client.list_children(&self.parent).await?;
        let mut nodes = Vec::new();
        for name in &self.names {
            let is_candidate = |child: &&String| match self.is_sequential() {
                true => child.starts_with(name),
                false => *child == name,
            };
            let Some(child) = children.iter().find(is_candidate) else { continue };
            let path = join(&self.parent, child);
            match found(client.get_data(&path).await)? {
                Some((data, stat)) if data == self.data => nodes.push(self.node(path, stat.czxid)),
                _ => {}
            }
        }
        Ok(nodes)
    }
}
