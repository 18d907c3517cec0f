//! Ephemeral nodes that are never orphaned.
//!
//! The client's own `lock` does not serve: it recovers only from an orderly close, looks for its
//! node without a `sync`, and leaves the node behind if cancelled during the create.

use tokio::time::Instant;
use uuid::Uuid;

use crate::contender;
use crate::error::{Error, Result, found, is_interrupted, max_sends, retry};
use crate::keeper::{Session, uncancelled};
use crate::tree::join;
use crate::zk::{self, Client, CreateMode};

/// Identifies one ephemeral node, as opposed to any node that has had its path.
#[derive(Clone)]
pub(crate) struct Ephemeral {
    pub client: Client,
    pub path: String,
    pub czxid: i64,
    name_is_reused: bool,
}

impl Ephemeral {
    /// Returns when the node is gone, or with an error when the session is.
    pub async fn deleted(&self) -> Result<(), zk::Error> {
        loop {
            match found(retry(|| self.client.get_and_watch_data(&self.path)).await)? {
                Some((_, stat, watcher)) if stat.czxid == self.czxid => {
                    drop(watcher.changed().await)
                }
                _ => return Ok(()),
            }
        }
    }

    /// Has a quorum confirm that session and node live, which a read cannot: a server that is cut
    /// off still answers reads. Returns a time at which they did.
    pub async fn confirm(&self) -> Result<Instant> {
        let check = || async {
            let sent = Instant::now();
            self.client.new_check_writer(&self.path, None)?.commit().await?;
            Ok(sent)
        };
        match retry(check).await {
            Err(zk::Error::RuntimeInconsistent) => Err(Error::Removed(self.path.clone())),
            answer => Ok(answer?),
        }
    }

    async fn delete(self) -> Result<()> {
        let Self { client, path, czxid, name_is_reused } = &self;
        let attempt = || async {
            // An earlier attempt may have worked, and the name may be the next holder's by now.
            if *name_is_reused {
                client.sync(path).await?;
                if client.check_stat(path).await?.is_none_or(|stat| stat.czxid != *czxid) {
                    return Ok(());
                }
            }
            client.delete(path, None).await
        };
        match retry(attempt).await {
            Ok(()) | Err(zk::Error::NoNode | zk::Error::SessionExpired) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// Owns an ephemeral node, and deletes it when dropped.
pub(crate) struct Claim {
    pub node: Ephemeral,
    /// A time at which the session is known to have lived.
    pub confirmed: Instant,
    released: bool,
}

impl Claim {
    /// Creates `<parent>/_c_<uuid>-<marker><sequence>`, which is how Curator names such nodes.
    pub async fn sequential(
        session: &Session,
        parent: &str,
        marker: &str,
        data: &[u8],
    ) -> Result<Self> {
        let name = format!("_c_{}-{marker}", Uuid::new_v4());
        Self::create(session, parent, name, data.to_vec(), CreateMode::EphemeralSequential).await
    }

    /// Creates `<parent>/<name>`, or fails with `NodeExists`. A second line is added to the data,
    /// which tells this claim from others of the same session.
    pub async fn named(session: &Session, parent: &str, name: &str, label: &str) -> Result<Self> {
        let data = format!("{label}\n{}", Uuid::new_v4()).into_bytes();
        Self::create(session, parent, name.to_owned(), data, CreateMode::Ephemeral).await
    }

    async fn create(
        session: &Session,
        parent: &str,
        name: String,
        data: Vec<u8>,
        mode: CreateMode,
    ) -> Result<Self> {
        uncancelled(
            Creation { session: session.clone(), parent: parent.to_owned(), name, data, mode }
                .run(),
        )
        .await
    }

    pub fn name(&self) -> &str {
        crate::tree::name(&self.node.path)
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

struct Creation {
    session: Session,
    parent: String,
    name: String,
    data: Vec<u8>,
    mode: CreateMode,
}

impl Creation {
    async fn run(self) -> Result<Claim> {
        let confirmed = Instant::now();
        let (path, czxid) = self.create().await?;
        let node = Ephemeral {
            client: self.session.client.clone(),
            path,
            czxid,
            name_is_reused: !self.is_sequential(),
        };
        let claim = Claim { node, confirmed, released: false };
        if self.is_sequential() && contender::is_past_counter(claim.name()) {
            claim.release().await?;
            return Err(Error::SequenceExhausted(self.parent));
        }
        Ok(claim)
    }

    fn is_sequential(&self) -> bool {
        self.mode == CreateMode::EphemeralSequential
    }

    async fn create(&self) -> Result<(String, i64)> {
        let path = join(&self.parent, &self.name);
        let mut sends = 0;
        while sends < max_sends(&self.data) {
            match self
                .session
                .client
                .create(&path, &self.data, &self.session.options(self.mode))
                .await
            {
                Ok((stat, sequence)) if self.is_sequential() => {
                    return Ok((format!("{path}{:010}", sequence.into_i64()), stat.czxid));
                }
                Ok((stat, _)) => return Ok((path.clone(), stat.czxid)),
                Err(zk::Error::NoNode) => {
                    self.session.make_path(&self.parent, CreateMode::Container).await?
                }
                Err(error) if is_interrupted(&error) => {
                    match found(retry(|| self.find()).await)?.flatten() {
                        Some(created) => return Ok(created),
                        None => sends += 1,
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
        Err(Error::Undeliverable(self.parent.clone()))
    }

    /// Looks for the node of a create that got no answer.
    async fn find(&self) -> Result<Option<(String, i64)>, zk::Error> {
        let client = &self.session.client;
        // The new connection may be to a server that has not applied the create yet.
        client.sync(&self.parent).await?;
        let children = client.list_children(&self.parent).await?;
        let is_candidate = |child: &&String| match self.is_sequential() {
            true => child.starts_with(&self.name),
            false => **child == self.name,
        };
        let Some(name) = children.iter().find(is_candidate) else { return Ok(None) };
        let path = join(&self.parent, name);
        let (data, stat) = client.get_data(&path).await?;
        Ok((data == self.data).then_some((path, stat.czxid)))
    }
}
