//! SASL as ZooKeeper's JAAS files describe it, for servers, members and clients.
//!
//! Clients use DIGEST-MD5 or GSSAPI, and members SCRAM-SHA-256 or GSSAPI. None has a security
//! layer: a login proves who opened a connection, and only TLS protects what follows.

mod client;
pub mod digest_md5;
mod gss;
pub mod jaas;
pub mod kerberos;
mod login;
pub mod members;
mod names;
mod scram;

pub use client::{Security, Settings};
pub use gss::use_krb5_conf;
pub use login::{Credentials, Login};
pub use names::NameRules;

/// Room for a ticket with Active Directory's largest list of groups.
pub const MAX_TOKEN_BYTES: usize = 64 << 10;

/// An error says what is wrong, and quotes no secret.
pub type Outcome<T> = Result<T, String>;

/// One side of one login.
pub trait Exchange: Send {
    /// Answers the other side's token. The side that calls begins with an empty one.
    /// With Kerberos this reads files, and may wait for a KDC.
    fn step(&mut self, token: &[u8]) -> Outcome<Step>;
}

/// What one token has led to.
#[derive(Debug, PartialEq, Eq)]
pub struct Step {
    pub reply: Option<Vec<u8>>,
    /// Once this side is satisfied: who the other is.
    pub proved: Option<String>,
}

impl Step {
    fn more(reply: impl Into<Vec<u8>>) -> Outcome<Step> {
        Ok(Step { reply: Some(reply.into()), proved: None })
    }
}

/// An exchange with its next token, to be taken to a thread that may wait.
pub struct Turn(pub Box<dyn Exchange>, pub Vec<u8>);

/// The exchange, back from that thread.
pub struct Taken(pub Box<dyn Exchange>, pub Outcome<Step>);

impl Turn {
    pub fn take(self) -> Taken {
        let Turn(mut exchange, token) = self;
        let step = exchange.step(&token);
        Taken(exchange, step)
    }
}
