//! Paths below an ephemeral node. It can have no children, so they are free to carry requests that
//! any client library can send. So are those below `/zookeeper/config`, which nobody may create.
//! `docs/locks.md` and `docs/shell.md` say what each means.

/// Exists once a contender's turn has come. Deleting it releases the lock.
pub const GRANTED: &str = "granted";
/// Its data describes the node's session. Deleting it revokes that session.
pub const SESSION: &str = "ringkeeper.session";
/// Exists, under any chroot, only on a server that knows [`GRANTED`]. No counter gives that number.
pub const PROBE: &str = "/lock-9999999999/granted";
/// With a session's id in hexadecimal after it. Deleting it revokes that session.
pub const SESSION_BY_ID: &str = "/zookeeper/config/ringkeeper.session-";
/// With a voter's id after it. Deleting it asks the leader to hand over to that voter.
pub const LEADER: &str = "/zookeeper/config/ringkeeper.leader-";
/// Its data lists the members, and where each takes clients.
pub const MEMBERS: &str = "/zookeeper/config/ringkeeper.members";
/// Its data lists this server's busiest sessions. Reading it has them measured for a while.
pub const LOAD: &str = "/zookeeper/config/ringkeeper.load";

/// The path of `node`'s virtual child `name`.
pub fn path(node: &str, name: &str) -> String {
    [node, "/", name].concat()
}

/// The node whose virtual child `name` is at `path`.
#[inline]
pub fn parent<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    path.strip_suffix(name)?.strip_suffix('/')
}
