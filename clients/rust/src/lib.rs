//! The classic ZooKeeper recipes, for Ringkeeper or ZooKeeper 3.6 and later, on Tokio.
//!
//! | Use case | Type |
//! |---|---|
//! | Locks | [`ExclusiveLock`], [`FairLock`], [`ReadWriteLock`] |
//! | Leader election | [`LeaderLatch`], [`LeaderSelector`] |
//! | Configuration | [`Setting`] |
//! | Local copies | [`Cache::node`], [`Cache::children`], [`Cache::tree`] |
//! | Unique numbers | [`IdGenerator`] |
//! | Hand-over and rendezvous | [`Queue`], [`Barrier`] |
//! | Naming and load balancing | [`Service`] |
//!
//! ```no_run
//! use ringkeeper_recipes::{FairLock, Keeper};
//!
//! # async fn rebuild_index(_token: i64) {}
//! # async fn example() -> ringkeeper_recipes::Result<()> {
//! let keeper = Keeper::connect("127.0.0.1:2181").await?;
//! let guard = FairLock::new(&keeper, "/locks/index").acquire().await?;
//! tokio::select! {
//!     () = rebuild_index(guard.token()) => {}
//!     loss = guard.lost() => eprintln!("stopped early: {loss}"),
//! }
//! guard.release().await
//! # }
//! ```
//!
//! When a connection breaks, the client cannot know whether its last write took effect. Every
//! recipe finds out before it goes on, so it leaves no orphan node and grants nothing twice.
#![warn(missing_docs)]

mod barrier;
mod cache;
mod claim;
mod election;
mod error;
mod follow;
mod ids;
mod keeper;
mod lease;
mod lock;
mod look;
mod queue;
mod relay;
mod service;
mod setting;
pub mod transport;
pub mod tree;

pub use barrier::Barrier;
pub use cache::{Cache, Change, Node};
pub use election::{LeaderLatch, LeaderSelector};
pub use error::{Error, Result, is_interrupted};
pub use follow::follow;
pub use ids::IdGenerator;
pub use keeper::Keeper;
pub use lease::{Deadlines, Guard, Lease, Loss};
pub use lock::{ExclusiveLock, FairLock, ReadWriteLock};
pub use queue::Queue;
pub use ringkeeper_protocol::{contender, virtual_child};
pub use ringkeeper_sasl::{Credentials, Security, Settings};
pub use service::{Directory, Registration, Service};
pub use setting::{Setting, Subscription};
/// The client that the recipes are built on.
pub use zookeeper_client as zk;
