//! A naming service, with load balancing in the client.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::cache::Cache;
use crate::claim::Claim;
use crate::error::{Result, retry};
use crate::keeper::Keeper;
use crate::zk;

const INSTANCE: &str = "instance-";

/// A named service. Each instance is an ephemeral child of its path, holding an address.
#[derive(Clone)]
pub struct Service {
    keeper: Keeper,
    path: String,
}

impl Service {
    /// The service at `path`, such as `/services/search`.
    pub fn new(keeper: &Keeper, path: &str) -> Self {
        Self { keeper: keeper.clone(), path: path.to_owned() }
    }

    /// Lists `address` for as long as the registration and this process live.
    ///
    /// It is listed again if the session expires or someone deletes its node.
    pub async fn register(&self, address: &str) -> Result<Registration> {
        let (service, address) = (self.clone(), address.to_owned());
        let mut claim = service.announce(&address).await?;
        let (stop, mut stopped) = oneshot::channel::<()>();
        let task = tokio::spawn(async move {
            loop {
                let replacement = async {
                    // However it ended, announcing again either works or gives the reason.
                    let _ = claim.node.deleted().await;
                    service.announce(&address).await
                };
                claim = tokio::select! {
                    biased;
                    _ = &mut stopped => return claim.release().await,
                    replacement = replacement => replacement?,
                };
            }
        });
        Ok(Registration { stop, task })
    }

    async fn announce(&self, address: &str) -> Result<Claim> {
        let create = |session| async move {
            let claim =
                Claim::sequential(&session, &self.path, &[INSTANCE], address.as_bytes()).await?;
            // An ACL that hides the node from its owner would look like a deletion, over and over.
            retry(|| session.client.get_data(claim.node.path())).await?;
            Ok(claim)
        };
        self.keeper.persist(create).await
    }

    /// Reads the list of instances and follows it from then on.
    pub async fn discover(&self) -> Result<Directory> {
        let cache = Cache::children(&self.keeper, &self.path).await?;
        // Clients that start together should not all begin with the same instance.
        Ok(Directory { cache, turn: AtomicUsize::new(fastrand::usize(..)) })
    }
}

/// Keeps an instance listed. Dropping it withdraws the instance in the background.
#[must_use = "dropping a registration withdraws the instance"]
pub struct Registration {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

impl Registration {
    /// Withdraws the instance and waits for that. Also reports an error that had ended its listing earlier.
    pub async fn withdraw(self) -> Result<()> {
        drop(self.stop);
        self.task.await.map_err(|_| zk::Error::ClientClosed)?
    }
}

/// The live instances of a [`Service`]. A dead one drops out when its session expires.
pub struct Directory {
    cache: Cache,
    turn: AtomicUsize,
}

impl Directory {
    /// Every address once, sorted.
    pub fn addresses(&self) -> Vec<String> {
        let addresses = self
            .cache
            .nodes()
            .into_iter()
            .map(|node| String::from_utf8_lossy(&node.data).into_owned());
        addresses.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Each address in turn, or `None` if there is none.
    pub fn pick(&self) -> Option<String> {
        let mut addresses = self.addresses();
        let index = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(addresses.len())?;
        Some(addresses.swap_remove(index))
    }

    /// Any address, or `None` if there is none.
    pub fn pick_at_random(&self) -> Option<String> {
        fastrand::choice(self.addresses())
    }

    /// Waits until the list may have changed.
    pub async fn changed(&mut self) -> Result<()> {
        self.cache.next_change().await.map(drop)
    }
}
