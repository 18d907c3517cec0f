//! Ringkeeper's replicated state, and how it is kept on disk.
//!
//! This crate knows nothing of sockets, the runtime or the wall clock. Files are reached through
//! [`disk::Disk`], which tests can make fail.

pub mod access;
pub mod archive;
pub mod changes;
pub mod command;
pub mod disk;
pub mod error;
pub mod files;
pub mod format1;
pub mod inspect;
pub mod jobs;
pub mod log;
pub mod membership;
pub mod recovery;
pub mod roster;
pub mod snapshot;
pub mod state;
pub mod store;
pub mod tree;
pub mod zookeeper;

pub use error::StoreError;
pub use state::State;
pub use tree::Tree;
