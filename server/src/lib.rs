//! The Ringkeeper server. `docs/architecture.md` follows a write through it.
//!
//! [`shard`], [`sequencer`] and [`cluster`] hold the logic: they take input and time as arguments,
//! and return effects. [`core`] is the loop round them, [`io`] gives that sockets, a disk and a
//! clock, and [`serve`] puts a process together.

pub mod allocator;
pub mod cluster;
pub mod config;
pub mod core;
pub mod histogram;
mod identity;
pub mod io;
pub mod load;
pub mod local_cluster;
pub mod locks;
pub mod messages;
pub mod probe;
pub mod report;
pub mod sequencer;
pub mod serve;
pub mod shard;
pub mod startup;
mod steward;
pub mod time;

/// Clients choose features by the leading number, so it is that of the ZooKeeper we stand in for.
pub const VERSION: &str = concat!("3.9.5-ringkeeper-", env!("CARGO_PKG_VERSION"));
