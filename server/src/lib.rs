//! The Ringkeeper server.
//!
//! [`shard`] and [`sequencer`] hold the logic: they take input and time as arguments and return
//! effects. [`runtime`] is the thin loop that gives them sockets, a disk and a clock.

mod admin;
pub mod allocator;
pub mod config;
pub mod histogram;
pub mod local_cluster;
pub mod messages;
pub mod runtime;
pub mod sequencer;
pub mod shard;
pub mod startup;
pub mod time;
pub mod words;

/// Clients choose features by the leading number, so it is that of the ZooKeeper we stand in for.
pub const VERSION: &str = concat!("3.9.5-ringkeeper-", env!("CARGO_PKG_VERSION"));
