//! Who makes a request, and what the request has cost so far.

use hashbrown::{HashMap, HashSet};
use ringkeeper_protocol::{Acl, ErrorCode, Put, SessionId};
use triomphe::Arc;

use super::limits::{AUTH_BYTES_PER_BYTE, FREE_AUTH_BYTES, Limit, MAX_LARGE_ACL_BYTES, OverLimit};
use super::nodes::Nodes;
use crate::access::{AclList, Identity, RequestedAcl, SUPER};
use crate::command::{Caller, Switches};
use crate::tree::Node;

/// With no more identities than this, checking an ACL again is as quick as remembering it.
const FEW_CREDENTIALS: usize = 8;

/// What the checks on one request need to know.
pub(super) struct Requester<'a> {
    pub session: SessionId,
    pub switches: Switches,
    identity: &'a Identity,
    request_bytes: usize,
    /// Few requests need one.
    ledger: Option<Box<Ledger>>,
}

/// The costly work that a request has done, so that a multi does none of it twice.
#[derive(Default)]
struct Ledger {
    /// Each ACL that has allowed something, with that permission.
    allowed: HashSet<(Arc<AclList>, i32)>,
    /// The ACLs that `auth` made large, by their bytes in the request.
    expanded: HashMap<Vec<u8>, Arc<AclList>>,
    auth_bytes: usize,
    passed: Option<Limit>,
}

impl<'a> Requester<'a> {
    pub fn new(caller: &'a Caller, switches: Switches, request_bytes: usize) -> Self {
        let (session, identity) = (caller.session, &caller.identity);
        Requester { session, switches, identity, request_bytes, ledger: None }
    }

    #[inline]
    pub fn require(&mut self, node: &Node, perm: i32) -> Result<(), ErrorCode> {
        let is_allowed = self.switches.has(Switches::SKIP_ACL)
            || match self.identity.credentials.len() {
                ..=FEW_CREDENTIALS => node.acl().allows(self.identity, perm),
                _ => node.shared_acl().with_arc(|acl| self.check_once(acl, perm)),
            };
        if is_allowed { Ok(()) } else { Err(ErrorCode::NoAuth) }
    }

    pub fn require_super(&self) -> Result<(), ErrorCode> {
        let is_allowed = self.switches.has(Switches::SKIP_ACL) || self.identity.holds(SUPER);
        if is_allowed { Ok(()) } else { Err(ErrorCode::NoAuth) }
    }

    fn check_once(&mut self, acl: &Arc<AclList>, perm: i32) -> bool {
        let (allowed, key) =
            (&mut self.ledger.get_or_insert_default().allowed, (acl.clone(), perm));
        allowed.contains(&key) || (acl.allows(self.identity, perm) && allowed.insert(key))
    }

    /// Validates an ACL from the request, drops repeats and expands `auth` entries.
    pub fn resolve(
        &mut self,
        asked: Option<&[Acl<'_>]>,
        nodes: &mut Nodes,
        has_limits: bool,
    ) -> Result<Arc<AclList>, ErrorCode> {
        let asked = asked.ok_or(ErrorCode::InvalidAcl)?;
        if asked == [Acl::open()] {
            return Ok(nodes.acls.open());
        }
        let requested = RequestedAcl::validate(asked, self.identity, self.switches)?;
        if requested.auth_bytes <= FREE_AUTH_BYTES {
            return Ok(nodes.acls.intern(requested.expand()));
        }
        let (ledger, mut key) = (self.ledger.get_or_insert_default(), Vec::new());
        key.put_list(Some(asked), |out, entry| entry.encode(out));
        if !ledger.expanded.contains_key(&key) {
            ledger.auth_bytes += requested.auth_bytes - FREE_AUTH_BYTES;
            let budget = AUTH_BYTES_PER_BYTE * (self.request_bytes + self.identity.size());
            if has_limits && ledger.auth_bytes > budget {
                return Err(self.refuse(Limit::AuthInRequest));
            }
        }
        let list = ledger.expanded.entry(key);
        let list = list.or_insert_with(|| nodes.acls.intern(requested.expand())).clone();
        if has_limits && !nodes.large_acls.has_room_for(&list, MAX_LARGE_ACL_BYTES) {
            return Err(self.refuse(Limit::AuthInTree));
        }
        Ok(list)
    }

    /// Notes that the request has passed `limit`, and returns the client's error.
    pub fn refuse(&mut self, limit: Limit) -> ErrorCode {
        self.ledger.get_or_insert_default().passed = Some(limit);
        limit.error()
    }

    #[inline]
    pub fn over_limit(&self) -> Option<OverLimit> {
        Some(OverLimit { session: self.session, limit: self.ledger.as_ref()?.passed? })
    }
}
