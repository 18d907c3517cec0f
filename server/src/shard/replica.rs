//! A shard's own copy of the tree, with the watches on it, and the requests that those answer.

use ringkeeper_protocol::ErrorCode::{self, *};
use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::codes::{AddWatchMode, WatcherType, xid};
use ringkeeper_protocol::{EventType, OpCode, Put, Read, Request, SetWatches, Stat, Text, Zxid};
use ringkeeper_storage::Tree;
use ringkeeper_storage::access::{AclList, Identity};
use ringkeeper_storage::changes::Change;
use ringkeeper_storage::command::Switches;
use ringkeeper_storage::tree::Node;

use super::auth;
use super::backup::Backups;
use super::connection::{Asker, Connection, Served};
use super::grants::Grants;
use super::output::{data_size, names_size, paths_size, results_size};
use super::virtual_children::Granted;
use super::watches::{ANY, CHILD, DATA, Modes, PERSISTENT, RECURSIVE, Watches};
use crate::locks::Place;
use crate::time::Moment;

/// Far above what any client accepts, and within a frame's length field.
const MAX_REPLY_BYTES: usize = 1 << 30;
/// About two million watches on paths of usual length.
const MAX_WATCH_BYTES: usize = 512 << 20;

fn present<'a>(text: &'a Text<'_>) -> Result<&'a str, ErrorCode> {
    text.as_deref().ok_or(MarshallingError)
}

fn within_limit(connection: &mut Connection, size: usize) -> Result<usize, ErrorCode> {
    if size > MAX_REPLY_BYTES {
        connection
            .complain(format_args!("its reply would be {size} bytes, over 1 GiB; ask for less"));
        return Err(MarshallingError);
    }
    Ok(size)
}

/// The tree as of `zxid`. Its nodes are shared with every other core, and never change.
pub(super) struct Replica {
    pub watches: Watches,
    pub grants: Grants,
    /// The transaction that replies name.
    pub zxid: Zxid,
    tree: Tree,
    skips_acls: bool,
    backups: Backups,
}

impl Replica {
    pub fn new(tree: Tree, zxid: Zxid, switches: Switches) -> Self {
        let (watches, grants, backups) = Default::default();
        Replica {
            watches,
            grants,
            zxid,
            tree,
            skips_acls: switches.has(Switches::SKIP_ACL),
            backups,
        }
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn replace(&mut self, tree: Tree, zxid: Zxid) {
        (self.tree, self.zxid, self.grants) = (tree, zxid, Grants::default());
    }

    pub fn has_turn(&mut self, place: &Place) -> bool {
        self.grants.has_turn(place, &self.tree)
    }

    pub fn await_turn(&mut self, place: Place) {
        self.grants.await_turn(place, &self.tree);
    }

    pub fn take_due(&mut self) -> Vec<Place> {
        self.grants.take_due(&self.tree, self.zxid)
    }

    /// Makes a change to a node. If that can fire a watch, returns the node and the event.
    #[inline]
    pub fn follow<'a>(&mut self, change: &'a Change) -> Option<(&'a Node, EventType)> {
        let (node, event) = match change {
            Change::Updated(node) => (node, None),
            Change::DataSet(node) => (node, Some(EventType::NodeDataChanged)),
            Change::Created(node) => (node, Some(EventType::NodeCreated)),
            Change::Deleted(node) => (node, Some(EventType::NodeDeleted)),
            _ => return None,
        };
        match event {
            Some(EventType::NodeDeleted) => drop(self.tree.remove(node.path())),
            _ => drop(self.tree.put(node.clone())),
        }
        event.filter(|_| !self.watches.is_empty()).map(|event| (node, event))
    }

    #[inline]
    pub fn serve(&mut self, asker: Asker<'_>, request: &Request<'_>) -> Served {
        let (Asker { connection, xid, who, now }, zxid) = (asker, self.zxid);
        let asker = Asker { connection, xid, who, now };
        match request {
            Request::Read(read) => return self.read(asker, read),
            Request::MultiRead(reads) => return self.multi_read(asker, reads),
            Request::Ping => connection.reply(xid::PING, zxid, |_| ()),
            Request::WhoAmI => {
                connection.begin_reply(xid, zxid, auth::identities_size(who)).put_identities(who);
            }
            Request::GetEphemerals { prefix } => return self.ephemerals(asker, prefix),
            Request::Backup { chunk } => {
                return self.backups.serve(asker, *chunk, &self.tree, zxid);
            }
            Request::SetWatches(set) => return self.set_watches(asker, set),
            Request::AddWatch { path, mode } => {
                let mode = match AddWatchMode::from_code(*mode).ok_or(MarshallingError)? {
                    AddWatchMode::Persistent => PERSISTENT,
                    AddWatchMode::Recursive => RECURSIVE,
                };
                self.watch(connection, present(path)?, mode, now);
                connection.reply(xid, zxid, |out| out.put_int(0));
            }
            Request::CheckWatches { path, kind } | Request::RemoveWatches { path, kind } => {
                let (modes, path) = (modes_of(*kind)?, path.as_deref().ok_or(NoWatcher)?);
                let found = match request {
                    Request::CheckWatches { .. } => self.watches.has(connection.id, path, modes),
                    _ => self.watches.remove(connection.id, path, modes),
                };
                found.then(|| connection.reply(xid, zxid, |_| ())).ok_or(NoWatcher)?;
            }
            // The rest come here only from a local session, in read-only mode.
            Request::CloseSession => {
                connection.reply(xid, zxid, |_| ());
                connection.close(now);
            }
            _ => return Err(NotReadOnly),
        }
        Ok(())
    }

    #[inline]
    pub fn allows(&self, acl: &AclList, who: &Identity, wanted: i32) -> bool {
        acl.allows(who, wanted) || self.skips_acls
    }

    #[inline]
    fn readable(&self, path: &str, who: &Identity, wanted: i32) -> Result<&Node, ErrorCode> {
        let node = self.tree.get(path).ok_or(NoNode)?;
        if self.allows(node.acl(), who, wanted) { Ok(node) } else { Err(NoAuth) }
    }

    #[inline]
    fn read(&mut self, Asker { connection, xid, who, now }: Asker<'_>, read: &Read<'_>) -> Served {
        let (path, opcode) = (present(&read.path)?, read.opcode);
        if opcode == OpCode::Exists && path.contains('\0') {
            return Err(BadArguments);
        }
        let wanted = perms::READ | if opcode == OpCode::GetAcl { perms::ADMIN } else { 0 };
        let asker = Asker { connection, xid, who, now };
        let outcome =
            self.readable(path, who, wanted).and_then(|it| self.reply_with(asker, opcode, it));
        if read.watch && (outcome.is_ok() || (opcode == OpCode::Exists && outcome == Err(NoNode))) {
            let is_listing = matches!(opcode, OpCode::GetChildren | OpCode::GetChildren2);
            self.watch(connection, path, if is_listing { CHILD } else { DATA }, now);
        }
        outcome
    }

    #[inline]
    fn reply_with(&self, asker: Asker<'_>, opcode: OpCode, node: &Node) -> Served {
        let (Asker { connection, xid, who, .. }, zxid) = (asker, self.zxid);
        match opcode {
            OpCode::GetData => connection.begin_reply(xid, zxid, data_size(node)).put_data(node),
            OpCode::Exists => connection.reply(xid, zxid, |out| node.stat().encode(out)),
            OpCode::GetChildren | OpCode::GetChildren2 => {
                let stat_size = if opcode == OpCode::GetChildren2 { Stat::SIZE } else { 0 };
                let size = within_limit(connection, names_size(node) + stat_size)?;
                connection.begin_reply(xid, zxid, size).put_names(node);
                if stat_size != 0 {
                    node.stat().encode(connection.output.bytes());
                }
            }
            OpCode::GetAcl => {
                let shows_hashes = self.allows(node.acl(), who, perms::ADMIN);
                let size = node.acl().encoded_size(shows_hashes) + Stat::SIZE;
                connection.begin_reply(xid, zxid, size).put_acl(node, shows_hashes);
            }
            _ => connection.begin_reply(xid, zxid, 4).put_count(self.tree.count_descendants(node)),
        }
        Ok(())
    }

    fn multi_read(&self, asker: Asker<'_>, reads: &[Read<'_>]) -> Served {
        let result_of = |read: &Read<'_>| {
            let node = self.readable(present(&read.path)?, asker.who, perms::READ);
            Ok(node.map(|node| (read.opcode, node.clone())))
        };
        let results: Vec<_> = reads.iter().map(result_of).collect::<Result<_, _>>()?;
        let size = within_limit(asker.connection, results_size(&results))?;
        asker.connection.begin_reply(asker.xid, self.zxid, size).put_results(results);
        Ok(())
    }

    fn ephemerals(&self, Asker { connection, xid, .. }: Asker<'_>, prefix: &Text<'_>) -> Served {
        let session = connection.session().ok_or(UnknownSession)?.id;
        let means_all = |prefix: &&str| matches!(prefix.trim_matches(|c| c <= ' '), "" | "/");
        let prefix = prefix.as_deref().filter(|prefix| !means_all(prefix)).unwrap_or_default();
        let owned = self.tree.ephemerals_of(session);
        let nodes: Vec<_> = owned.filter(|node| node.path().starts_with(prefix)).cloned().collect();
        let size = within_limit(connection, paths_size(&nodes))?;
        connection.begin_reply(xid, self.zxid, size).put_paths(nodes);
        Ok(())
    }

    pub fn watch(&mut self, connection: &mut Connection, path: &str, mode: Modes, now: Moment) {
        if connection.session().is_some()
            && self.watches.add(connection.id, path, mode) > MAX_WATCH_BYTES
        {
            let why = format_args!("its watches take over 512 MiB; use a recursive watch instead");
            connection.close_because(why, now);
        }
    }

    /// Sets a reconnected client's watches again, or sends what they missed.
    fn set_watches(&mut self, asker: Asker<'_>, set: &SetWatches<'_>) -> Served {
        use EventType::*;
        const EXIST_LIST: usize = 1;
        let Asker { connection, xid, now, .. } = asker;
        for (position, list) in set.lists.iter().enumerate() {
            let mode = [DATA, DATA, CHILD, PERSISTENT, RECURSIVE][position];
            for path in list.as_ref().ok_or(MarshallingError)? {
                let path = present(path)?;
                let granted = Granted::at(path, &self.tree).filter(|_| mode == DATA);
                if let Some(Granted::Of(_, place)) = granted {
                    // A grant that it has missed follows the reply.
                    self.await_turn(place);
                    connection.uses_grants = true;
                    self.watch(connection, path, mode, now);
                    continue;
                }
                let missed = match (mode, self.tree.get(path)) {
                    (PERSISTENT | RECURSIVE, _) => None,
                    _ if granted.is_some() => Some(NodeDeleted),
                    (_, node) if position == EXIST_LIST => node.map(|_| NodeCreated),
                    (_, None) => Some(NodeDeleted),
                    (DATA, Some(node)) => {
                        (node.mzxid() > set.relative_zxid).then_some(NodeDataChanged)
                    }
                    (_, Some(node)) => {
                        (node.counters().pzxid > set.relative_zxid).then_some(NodeChildrenChanged)
                    }
                };
                match missed {
                    Some(kind) => connection.notify(kind, path, Zxid::NONE),
                    None => self.watch(connection, path, mode, now),
                }
            }
        }
        connection.reply(xid, self.zxid, |_| ());
        Ok(())
    }
}

fn modes_of(kind: i32) -> Result<Modes, ErrorCode> {
    Ok(match WatcherType::from_code(kind).ok_or(MarshallingError)? {
        WatcherType::Children => CHILD,
        WatcherType::Data => DATA,
        WatcherType::Any => ANY,
        WatcherType::Persistent => PERSISTENT,
        WatcherType::Recursive => RECURSIVE,
    })
}
