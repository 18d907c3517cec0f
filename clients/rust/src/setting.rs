//! A configuration centre: the server notifies, and each subscriber then pulls the value.

use std::sync::Arc;

use crate::cache::{Cache, Change};
use crate::error::Result;
use crate::keeper::Keeper;

/// One configuration value, kept in one node.
#[derive(Clone)]
pub struct Setting {
    keeper: Keeper,
    path: String,
}

impl Setting {
    /// The value at `path`.
    pub fn new(keeper: &Keeper, path: &str) -> Self {
        Self { keeper: keeper.clone(), path: path.to_owned() }
    }

    /// Replaces the value, creating the node if need be. The last writer wins, and a write whose
    /// answer was lost is sent again.
    pub async fn publish(&self, value: &[u8]) -> Result<()> {
        self.keeper.session().await?.overwrite(&self.path, value).await.map(drop)
    }

    /// Reads the value and follows it from then on.
    pub async fn subscribe(&self) -> Result<Subscription> {
        Ok(Subscription {
            cache: Cache::node(&self.keeper, &self.path).await?,
            path: self.path.clone(),
        })
    }
}

/// Follows a [`Setting`]. It may skip values, but never goes back, and always reaches the latest.
pub struct Subscription {
    cache: Cache,
    path: String,
}

impl Subscription {
    /// The latest value known, or `None` if the node does not exist.
    pub fn current(&self) -> Option<Arc<[u8]>> {
        self.cache.get(&self.path).map(|node| node.data)
    }

    /// Waits for a value that this has not returned yet. `None` means that the node was deleted.
    pub async fn changed(&mut self) -> Result<Option<Arc<[u8]>>> {
        Ok(match self.cache.next_change().await? {
            Change::Added(node) | Change::Updated(node) => Some(node.data),
            Change::Removed(_) => None,
        })
    }
}
