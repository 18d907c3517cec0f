//! TLS as ZooKeeper's `ssl.*` keys describe it: Java's key stores, Java's rules of trust and
//! Java's spelling of names, over rustls.

mod certificate;
mod chain;
mod context;
mod fault;
pub mod jks;
mod revocation;
mod store;
mod trust;
mod tunnel;

use std::fmt;

pub use certificate::Peer;
pub use context::{ClientAuth, Context, Settings};
pub use fault::explain;
pub use revocation::Revocation;
pub use store::{Password, Store};
pub use trust::Expected;
pub use tunnel::{Tunnel, is_handshake};

/// Says what is wrong and what to do, and never quotes a password or a key.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Text that no log or report can print by accident.
#[derive(Clone, Default)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Secret(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
