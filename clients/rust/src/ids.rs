//! Unique, rising numbers.

use crate::error::Result;
use crate::keeper::Keeper;

/// Hands out numbers that are unique across all clients, each above all that were returned before it was asked for.
///
/// An id is the zxid of a write to one node. Unlike a sequential node's suffix, that has 63 bits,
/// leaves nothing to clean up, and goes on rising if the node is deleted. Ids have gaps.
#[derive(Clone)]
pub struct IdGenerator {
    keeper: Keeper,
    path: String,
}

impl IdGenerator {
    /// A generator that writes to `path`, which is created when needed.
    pub fn new(keeper: &Keeper, path: &str) -> Self {
        Self { keeper: keeper.clone(), path: path.to_owned() }
    }

    /// Takes an id.
    pub async fn next(&self) -> Result<i64> {
        self.keeper
            .persist(|session| async move { Ok(session.overwrite(&self.path, b"").await?.mzxid) })
            .await
    }
}
