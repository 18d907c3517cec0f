//! Two clients of the ZooKeeper protocol: one for the load, and one to set up and clean up.

mod admin;
mod message;
mod session;

pub use admin::Admin;
pub use message::{Call, Reply};
pub use session::{Outbox, Script, Session};
