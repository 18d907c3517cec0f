//! Two clients of the ZooKeeper protocol: one for the load, and one to set up and clean up.

mod admin;
mod reply;
mod session;

pub use admin::Admin;
pub use reply::Reply;
pub use session::{Outbox, Script, Session};
