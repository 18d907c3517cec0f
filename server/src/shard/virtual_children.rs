//! Requests for the paths below an ephemeral node, or below `/zookeeper/config`, that have a meaning.

use ringkeeper_protocol::ErrorCode::{NoAuth, NoNode};
use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::codes::ANY_VERSION;
use ringkeeper_protocol::contender::Contender;
use ringkeeper_protocol::virtual_child::{self, GRANTED, LOAD, MEMBERS, PROBE, SESSION};
use ringkeeper_protocol::{EventType, OpCode, Put, Read, Stat, path};
use ringkeeper_storage::Tree;
use ringkeeper_storage::access::SUPER;
use ringkeeper_storage::tree::Node;

use super::connection::{Asker, Connection, Served};
use super::replica::Replica;
use super::watches::DATA;
use crate::locks::{Board, Place};
use crate::messages::Release;

/// What a path of the form `N/granted` stands for, if `N` is named as a contender.
pub(super) enum Granted<'a> {
    Of(&'a Node, Place),
    /// There is no `N`.
    Gone,
}

impl<'a> Granted<'a> {
    /// `None` if the path is an ordinary one.
    #[inline]
    pub fn at(path: &str, tree: &'a Tree) -> Option<Self> {
        let node = virtual_child::parent(path, GRANTED)?;
        let contender = Contender::parse(path::name(node))?;
        let Some(node) = tree.get(node) else { return Some(Granted::Gone) };
        node.owner().map(|_| Granted::Of(node, Place::new(node, Some(&contender))))
    }
}

/// Whether [`read`] may have an answer, as far as the request alone tells.
#[inline]
pub(super) fn concerns(read: &Read<'_>) -> bool {
    match (read.opcode, &read.path) {
        (OpCode::Exists, Some(path)) => path.ends_with(GRANTED),
        (OpCode::GetData, Some(path)) => {
            path.ends_with(SESSION) || [MEMBERS, LOAD].contains(&&**path)
        }
        _ => false,
    }
}

/// `None` if the path is an ordinary one. No turn is said to have come unless `may_grant`.
pub(super) fn read(
    replica: &mut Replica,
    board: &Board,
    asker: Asker<'_>,
    read: &Read<'_>,
    may_grant: bool,
) -> Option<Served> {
    let (path, zxid) = (read.path.as_deref()?, replica.zxid);
    if [MEMBERS, LOAD].contains(&path) {
        return Some(describe_server(replica, board, asker, path));
    }
    let Asker { connection, xid, who, now } = asker;
    if read.opcode == OpCode::GetData {
        let node = replica.tree().get(virtual_child::parent(path, SESSION)?)?;
        node.owner()?;
        let reply = |out: &mut Vec<u8>| {
            out.put_str(&board.describe(node, now).to_string());
            node.stat().encode(out);
        };
        let is_allowed = replica.allows(node.acl(), who, perms::READ);
        return Some(is_allowed.then(|| connection.reply(xid, zxid, reply)).ok_or(NoAuth));
    }
    let (stat, place) = match Granted::at(path, replica.tree())? {
        Granted::Of(node, _) if !replica.allows(node.acl(), who, perms::READ) => {
            return Some(Err(NoAuth));
        }
        Granted::Of(node, place) => (node.stat(), place),
        Granted::Gone if path.ends_with(PROBE) => {
            connection.reply(xid, zxid, |out| Stat::default().encode(out));
            return Some(Ok(()));
        }
        Granted::Gone => {
            // A client knows of its watch only from the reply, so the event comes after that.
            connection.refuse(xid, zxid, NoNode);
            read.watch.then(|| connection.notify(EventType::NodeDeleted, path, zxid));
            return Some(Ok(()));
        }
    };
    let has_turn = replica.has_turn(&place) && may_grant;
    // An event comes before any reply that shows its cause.
    if has_turn
        && replica.grants.is_awaited(&place)
        && replica.watches.remove(connection.id, path, DATA)
    {
        connection.notify(EventType::NodeCreated, path, zxid);
    }
    if read.watch {
        replica.watch(connection, path, DATA, now);
        (!has_turn).then(|| replica.await_turn(place));
    }
    Some(has_turn.then(|| connection.reply(xid, zxid, |out| stat.encode(out))).ok_or(NoNode))
}

/// Anyone may know the members. The load is for an administrator, who sees the paths that it could
/// list, and only the super user learns as whom other clients have authenticated.
#[cold]
fn describe_server(replica: &Replica, board: &Board, asker: Asker<'_>, path: &str) -> Served {
    let Asker { connection, xid, who, now } = asker;
    let may = |path: &str, permission| {
        replica.tree().get(path).is_none_or(|it| replica.allows(it.acl(), who, permission))
    };
    let is_administrator = (0..perms::ALL.count_ones()).all(|bit| may(path::ROOT, 1 << bit));
    let may_know_of =
        |it: &str| it.starts_with('/') && path::ancestors(it).all(|above| may(above, perms::READ));
    let description = match path {
        MEMBERS => board.describe_members(),
        _ if is_administrator => board.load.describe(who.holds(SUPER), may_know_of, now),
        _ => return Err(NoAuth),
    };
    connection.reply(xid, replica.zxid, |out| {
        out.put_str(&description.to_string());
        Stat::default().encode(out);
    });
    Ok(())
}

/// What a delete of `N/granted` comes to.
pub(super) enum Deletion {
    Ordinary,
    /// A write that is yet to be answered may make `N`.
    Undecided,
    /// A plain delete of `N`, which may also count at once.
    Of(Place, Option<Release>),
}

pub(super) fn delete(
    replica: &Replica,
    connection: &Connection,
    path: &str,
    version: i32,
) -> Deletion {
    let mut writes = connection.pending().iter().filter(|it| it.waiting.is_none());
    let session = connection.session().map(|session| session.id);
    let (node, place) = match Granted::at(path, replica.tree()) {
        Some(Granted::Of(node, place)) if node.owner() == session => (node, place),
        Some(_) if writes.any(|write| write.releases.is_none()) => return Deletion::Undecided,
        _ => return Deletion::Ordinary,
    };
    let tree = replica.tree();
    let lock = path::parent(node.path()).and_then(|it| tree.get(it)).expect("a node has a parent");
    // The next holder must read all that this one wrote, so no other write may be on its way.
    let is_early = writes.all(|write| write.releases.as_ref().is_some_and(|it| it.is_with(&place)))
        && (version == ANY_VERSION || version == node.version())
        && replica.allows(lock.acl(), &connection.identity, perms::DELETE);
    // Nobody need hear of the release of a lock that only its holder wants.
    let is_contended = || tree.children_of(lock).any(|child| child.czxid() != node.czxid());
    let release =
        || Release { seen: replica.zxid, czxid: node.czxid(), path: node.path().to_string() };
    Deletion::Of(place, (is_early && is_contended()).then(release))
}
