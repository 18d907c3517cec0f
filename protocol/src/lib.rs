//! ZooKeeper's client wire protocol, in both directions.
//!
//! This crate knows nothing of sockets, clocks or the tree. Decoding borrows from the input, and
//! never allocates from a length or count that the input merely claims.

pub mod acl;
pub mod client;
pub mod codes;
pub mod contender;
pub mod ids;
pub mod path;
pub mod quota;
pub mod records;
pub mod request;
pub mod srvr;
pub mod virtual_child;
pub mod wire;

pub use acl::Acl;
pub use codes::{CreateMode, ErrorCode, EventType, OpCode};
pub use ids::{SessionId, Zxid};
pub use records::{
    ConnectRequest, ConnectResponse, MultiHeader, ReplyHeader, RequestHeader, Stat, WatchEvent,
};
pub use request::{Create, Read, Request, SetWatches, Write};
pub use wire::{DecodeError, Put, Reader, Text};
