//! Paths below an ephemeral node. It can have no children, so they are free to carry requests that
//! any client library can send. `docs/locks.md` says what each means.

/// Exists once a contender's turn has come. Deleting it releases the lock.
pub const GRANTED: &str = "granted";
/// Its data describes the node's session. Deleting it revokes that session.
pub const SESSION: &str = "ringkeeper.session";
/// Exists, under any chroot, only on a server that knows [`GRANTED`]. No counter gives that number.
pub const PROBE: &str = "/lock-9999999999/granted";

/// The path of `node`'s virtual child `name`.
pub fn path(node: &str, name: &str) -> String {
    [node, "/", name].concat()
}

/// The node whose virtual child `name` is at `path`.
#[inline]
pub fn parent<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    path.strip_suffix(name)?.strip_suffix('/')
}
