//! The limits that keep a request's cost in proportion to its size.
//!
//! They decide outcomes, so changing one takes a new version of the rules.

use std::fmt;

use ringkeeper_protocol::{ErrorCode, SessionId};

use crate::access::SMALL_ACL_BYTES;
use crate::tree::Totals;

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

/// A lock's node, with its path and data, is no larger than this.
const LOCK_NODE_BYTES: usize = Totals::NODE_BYTES + 1024;

/// What a write adds to the tree's memory.
#[derive(Clone, Copy)]
pub(super) enum Growth {
    Ephemeral(usize),
    /// A node without data, such as the parent that a lock makes for itself.
    Bare(usize),
    Other(usize),
}

impl Growth {
    /// Past the allowance there is a reserve of an eighth, and only a lock's nodes get all of it.
    /// They get that much also if the tree was too large to begin with.
    pub fn fits(self, totals: Totals, acl_bytes: usize, allowance: usize) -> bool {
        let (used, reserve) = (totals.footprint() + acl_bytes, allowance / 8);
        match self {
            Growth::Ephemeral(bytes @ ..=LOCK_NODE_BYTES) => {
                used + bytes <= allowance + reserve || totals.ephemerals * LOCK_NODE_BYTES < reserve
            }
            Growth::Bare(bytes) => used + bytes <= allowance + reserve / 2,
            Growth::Ephemeral(bytes) | Growth::Other(bytes) => {
                bytes == 0 || used + bytes <= allowance
            }
        }
    }
}

/// Which of them a request has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    AuthInRequest,
    AuthInTree,
    QuotaText,
    Ephemerals,
    Memory,
}

impl Limit {
    /// Only codes that every client knows.
    pub(super) fn error(self) -> ErrorCode {
        match self {
            Limit::AuthInRequest | Limit::AuthInTree => ErrorCode::InvalidAcl,
            Limit::QuotaText | Limit::Ephemerals | Limit::Memory => ErrorCode::BadArguments,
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
            Limit::Memory => write!(
                f,
                "the tree may not grow, since memory is short; delete nodes, which rkcli du helps \
                 to find, or raise the container's memory limit or memoryLimitInMb"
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_locks_get_the_whole_reserve() {
        const ALLOWANCE: usize = 16 << 20;
        let growths =
            [Growth::Other(300), Growth::Bare(300), Growth::Ephemeral(300), Growth::Other(0)];
        for (percent, ephemerals, expected) in [
            (99, 0, [true, true, true, true]),
            (103, 0, [false, true, true, true]),
            (110, 5000, [false, false, true, true]),
            (200, 100, [false, false, true, true]),
            (113, 5000, [false, false, false, true]),
        ] {
            let totals = Totals { nodes: 0, ephemerals, bytes: ALLOWANCE * percent / 100 };
            assert_eq!(growths.map(|it| it.fits(totals, 0, ALLOWANCE)), expected, "{percent}%");
            assert!(!Growth::Ephemeral(1 << 20).fits(totals, 0, ALLOWANCE));
        }
    }
}
