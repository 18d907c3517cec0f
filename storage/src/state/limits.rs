//! The limits that keep a request's cost in proportion to its size.
//!
//! They decide outcomes, so changing one takes a new version of the rules.

use std::fmt;

use ringkeeper_protocol::{ErrorCode, SessionId};

use crate::access::SMALL_ACL_BYTES;

/// What `auth` may add to any ACL without counting towards the next two limits: some twenty usual
/// identities, or the longest one. So no other client's ACLs can get an ordinary one refused.
pub(super) const FREE_AUTH_BYTES: usize = SMALL_ACL_BYTES;
/// What `auth` may add to a request's different ACLs, for each byte of request and identities.
pub(super) const AUTH_BYTES_PER_BYTE: usize = 32;
/// While the tree's different large ACLs take this much, `auth` makes no more of them.
pub(super) const MAX_LARGE_ACL_BYTES: usize = 64 << 20;
/// A quota's text is read for every write below it. All four limits take 125 bytes at most.
pub(super) const MAX_QUOTA_TEXT_BYTES: usize = 256;
/// A session's end deletes its ephemerals in one transaction, which cannot be refused.
pub(super) const MAX_EPHEMERALS: usize = 250_000;
pub(super) const MAX_EPHEMERAL_PATH_BYTES: usize = 64 << 20;

/// Which of them a request has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    AuthInRequest,
    AuthInTree,
    QuotaText,
    Ephemerals,
}

impl Limit {
    /// Only codes that every client knows.
    pub(super) fn error(self) -> ErrorCode {
        match self {
            Limit::AuthInRequest | Limit::AuthInTree => ErrorCode::InvalidAcl,
            Limit::QuotaText | Limit::Ephemerals => ErrorCode::BadArguments,
        }
    }
}

/// A write that was refused. Its client gets only a code, so the log gives the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OverLimit {
    pub session: SessionId,
    pub limit: Limit,
}

impl fmt::Display for OverLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "refused a write of session {}: ", self.session)?;
        match self.limit {
            Limit::AuthInRequest => write!(
                f,
                "its auth ACLs expand to over {AUTH_BYTES_PER_BYTE} times the size of the request \
                 and its identities; split it, or name the identities that need access"
            ),
            Limit::AuthInTree => write!(
                f,
                "the tree holds {} MiB of different large ACLs, and its auth ACL would be one \
                 more; name the identities that need access, or let nodes share an ACL",
                MAX_LARGE_ACL_BYTES >> 20
            ),
            Limit::QuotaText => write!(
                f,
                "a quota's node holds at most {MAX_QUOTA_TEXT_BYTES} bytes; write it with setquota"
            ),
            Limit::Ephemerals => write!(
                f,
                "a session owns at most {MAX_EPHEMERALS} ephemerals, with {} MiB of paths; delete \
                 some, or spread them over more sessions",
                MAX_EPHEMERAL_PATH_BYTES >> 20
            ),
        }
    }
}
