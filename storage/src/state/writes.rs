//! The checks on each write, in ZooKeeper's order, and the body of its reply.

use std::borrow::Cow;

use ringkeeper_protocol::ErrorCode::{self, *};
use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::codes::ANY_VERSION;
use ringkeeper_protocol::{Create, CreateMode, MultiHeader, OpCode, Put, Text, Write, path};

use super::limits::{Growth, Limit, MAX_EPHEMERAL_PATH_BYTES, MAX_EPHEMERALS};
use super::quotas;
use super::requester::Requester;
use super::subtrees::Usage;
use super::transaction::Transaction;
use crate::command::Switches;
use crate::tree::{Kind, Node, Totals};

const MAX_TTL_MS: i64 = (1 << 40) - 1;

impl Transaction<'_> {
    /// Appends the reply's body to `out`. A write that fails has changed nothing.
    pub fn write(
        &mut self,
        write: &Write<'_>,
        by: &mut Requester<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), ErrorCode> {
        match write {
            Write::Create(create) => {
                let node = self.checked_create(create, by)?;
                out.put_str(node.path());
                if create.opcode != OpCode::Create {
                    node.stat().encode(out);
                }
            }
            Write::Delete { path, version } => self.checked_delete(path, *version, by)?,
            Write::SetData { path, data, version } => {
                let node = self.permitted(valid(path)?, perms::WRITE, by)?;
                if self.has_limits && quotas::is_overlong(node.path(), *data) {
                    return Err(by.refuse(Limit::QuotaText));
                }
                let (old_length, old_version) = (node.data_len() as i64, node.version());
                let node = self.revised(node, *data, old_version.wrapping_add(1));
                self.check_quota(node.path(), [0, node.data_len() as i64 - old_length], by)?;
                expect_version(old_version, *version)?;
                self.check_memory(
                    Growth::Other(node.data_len().saturating_sub(old_length as usize)),
                    by,
                )?;
                self.set_data(node).encode(out);
            }
            Write::SetAcl { path, acl, version } => {
                let path = valid(path)?;
                let acl = by.resolve(acl.as_deref(), self.nodes, self.has_limits)?;
                let node = self.permitted(path, perms::ADMIN, by)?;
                expect_version(node.counters().aversion, *version)?;
                self.check_memory(Growth::Other(self.nodes.large_acls.growth_by(&acl)), by)?;
                self.set_acl(path, acl).encode(out);
            }
            Write::Check { path, version } => {
                expect_version(self.permitted(valid(path)?, perms::READ, by)?.version(), *version)?;
            }
        }
        Ok(())
    }

    /// A multi whose operation fails still succeeds as a request: the errors are in its body.
    pub fn multi(
        &mut self,
        mut writes: Vec<Write<'_>>,
        by: &mut Requester<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), ErrorCode> {
        if writes.iter().any(|write| write.path().is_none()) {
            return Err(MarshallingError);
        }
        writes.iter_mut().try_for_each(settle_create_opcode)?;
        self.keep_undo();
        let start = out.len();
        let failure = writes.iter().enumerate().find_map(|(position, write)| {
            let opcode = match write.opcode() {
                OpCode::CreateContainer | OpCode::CreateTtl => OpCode::Create2,
                other => other,
            };
            MultiHeader::encode_success(opcode, out);
            self.write(write, by, out).err().map(|error| (position, error))
        });
        if let Some((failed_at, error)) = failure {
            self.roll_back();
            out.truncate(start);
            if error == MarshallingError {
                return Err(error);
            }
            let codes = std::iter::repeat_n(0, failed_at)
                .chain([error.code()])
                .chain(std::iter::repeat(RuntimeInconsistency.code()));
            codes.take(writes.len()).for_each(|code| MultiHeader::encode_failure(code, out));
        }
        MultiHeader::END.encode(out);
        Ok(())
    }

    fn permitted(&self, path: &str, perm: i32, by: &mut Requester<'_>) -> Result<&Node, ErrorCode> {
        let node = self.nodes.tree.get(path).ok_or(NoNode)?;
        by.require(node, perm).map(|()| node)
    }

    fn check_quota(
        &mut self,
        path: &str,
        growth: Usage,
        by: &Requester<'_>,
    ) -> Result<(), ErrorCode> {
        let is_enforced = by.switches.has(Switches::ENFORCE_QUOTA);
        match is_enforced.then(|| self.nodes.excess(path, growth, self.has_limits)).flatten() {
            Some(excess) => {
                (!self.excess.insert(excess.into()).is_hard).then_some(()).ok_or(QuotaExceeded)
            }
            None => Ok(()),
        }
    }

    #[inline]
    fn check_memory(&self, growth: Growth, by: &mut Requester<'_>) -> Result<(), ErrorCode> {
        let (totals, acl_bytes) = (self.nodes.tree.totals(), self.nodes.large_acls.bytes());
        let fits = by.switches.allowance().is_none_or(|it| growth.fits(totals, acl_bytes, it));
        if fits { Ok(()) } else { Err(by.refuse(Limit::Memory)) }
    }

    fn checked_create(
        &mut self,
        create: &Create<'_>,
        by: &mut Requester<'_>,
    ) -> Result<Node, ErrorCode> {
        let mode = CreateMode::from_code(create.flags).ok_or(BadArguments)?;
        let kind = kind_of(create, mode, by)?;
        let prefix = create.path.as_deref().ok_or(MarshallingError)?;
        let parent = parent_of(prefix)?;
        let acl = by.resolve(create.acl.as_deref(), self.nodes, self.has_limits)?;
        let parent = self.permitted(parent, perms::CREATE, by)?;
        let path: Cow<'_, str> = match mode.is_sequential() {
            true => format!("{prefix}{:010}", parent.counters().created_children).into(),
            false => prefix.into(),
        };
        if !path::is_valid(&path) {
            return Err(BadArguments);
        }
        if self.nodes.tree.get(&path).is_some() {
            return Err(NodeExists);
        }
        if parent.owner().is_some() {
            return Err(NoChildrenForEphemerals);
        }
        if self.has_limits && quotas::is_overlong(&path, create.data) {
            return Err(by.refuse(Limit::QuotaText));
        }
        if let (true, Kind::Ephemeral(session)) = (self.has_limits, kind) {
            let (count, path_bytes) = self.nodes.tree.ephemeral_totals(session);
            if count >= MAX_EPHEMERALS || path_bytes + path.len() > MAX_EPHEMERAL_PATH_BYTES {
                return Err(by.refuse(Limit::Ephemerals));
            }
        }
        let data_bytes = create.data.map_or(0, <[u8]>::len);
        self.check_quota(&path, [1, data_bytes as i64], by)?;
        let bytes =
            Totals::NODE_BYTES + path.len() + data_bytes + self.nodes.large_acls.growth_by(&acl);
        let growth = match kind {
            Kind::Ephemeral(_) => Growth::Ephemeral(bytes),
            _ if data_bytes == 0 => Growth::Bare(bytes),
            _ => Growth::Other(bytes),
        };
        self.check_memory(growth, by)?;
        Ok(self.create(&path, create.data, acl, kind))
    }

    fn checked_delete(
        &mut self,
        path: &Text<'_>,
        version: i32,
        by: &mut Requester<'_>,
    ) -> Result<(), ErrorCode> {
        let path = path.as_deref().ok_or(MarshallingError)?;
        if path::BUILT_IN.contains(&path) {
            return Err(BadArguments);
        }
        self.permitted(parent_of(path)?, perms::DELETE, by)?;
        let node = self.nodes.tree.get(path).ok_or(NoNode)?;
        expect_version(node.version(), version)?;
        if node.children().is_some() {
            return Err(NotEmpty);
        }
        self.delete(path);
        Ok(())
    }
}

/// Outside a multi the opcode alone makes a container, whatever the flags say.
fn kind_of(create: &Create<'_>, mode: CreateMode, by: &Requester<'_>) -> Result<Kind, ErrorCode> {
    let ttl_ms = create.ttl_ms;
    match mode.is_ttl() {
        true if !by.switches.has(Switches::TTL_NODES) => Err(Unimplemented),
        true if (1..=MAX_TTL_MS).contains(&ttl_ms) => Ok(Kind::Ttl { ttl_ms }),
        true => Err(BadArguments),
        false if create.opcode == OpCode::CreateTtl => Err(BadArguments),
        false if create.opcode == OpCode::CreateContainer => Ok(Kind::Container),
        false if mode.is_ephemeral() => Ok(Kind::Ephemeral(by.session)),
        false => Ok(Kind::Persistent),
    }
}

/// Inside a multi the flags can overrule the opcode, and some mismatches spoil the whole request.
fn settle_create_opcode(write: &mut Write<'_>) -> Result<(), ErrorCode> {
    let Write::Create(create) = write else { return Ok(()) };
    let mode = CreateMode::from_code(create.flags);
    let has_ttl = create.opcode == OpCode::CreateTtl;
    match mode {
        None if !has_ttl => return Err(MarshallingError),
        Some(mode) if mode.is_ttl() => return has_ttl.then_some(()).ok_or(MarshallingError),
        Some(CreateMode::Container) => create.opcode = OpCode::CreateContainer,
        _ if has_ttl => create.opcode = OpCode::Create,
        _ => {}
    }
    Ok(())
}

fn valid<'a>(path: &'a Text<'_>) -> Result<&'a str, ErrorCode> {
    path.as_deref().filter(|path| path::is_valid(path)).ok_or(BadArguments)
}

/// The rest of the path is not validated yet, because a missing parent is reported first.
fn parent_of(path: &str) -> Result<&str, ErrorCode> {
    path::parent(path).filter(|_| !path.contains('\0')).ok_or(BadArguments)
}

fn expect_version(actual: i32, expected: i32) -> Result<(), ErrorCode> {
    if expected == ANY_VERSION || expected == actual { Ok(()) } else { Err(BadVersion) }
}
