//! Finding the locks, elections and semaphores in a tree, for showing to people.
//!
//! A semaphore has its holders under one path and its waiters under another:
//!
//! | Library | Leases | The lock in which clients wait for a lease |
//! |---|---|---|
//! | Curator | `S/leases/…lease-N` | `S/locks` |
//! | kazoo | `S/<32 hex digits>` | `S-__lock__` |

use std::collections::BTreeMap;

use super::{Access, Contender, FIXED_NAME, Survey, split_sequence};
use crate::path;

const KAZOO_QUEUE: &str = "-__lock__";

/// Everyone who holds one lock, or waits for it.
#[derive(Debug, Default)]
pub struct Lock {
    pub path: String,
    pub holders: Vec<Party>,
    /// In order of arrival.
    pub waiters: Vec<Party>,
    /// Set if some of them would not wait for others.
    pub warning: Option<String>,
}

/// A holder or a waiter.
#[derive(Debug)]
pub struct Party {
    /// The path of its first node.
    pub node: String,
    pub access: Access,
}

/// The number of a lease of Curator's.
fn lease_number(name: &str) -> Option<u64> {
    split_sequence(name).filter(|(prefix, _)| prefix.ends_with("lease-")).map(|(_, number)| number)
}

/// The semaphore of which `node` is a lease.
fn semaphore_of_lease<'a>(node: &'a str, exists: &impl Fn(&str) -> bool) -> Option<&'a str> {
    let (parent, name) = (path::parent(node)?, path::name(node));
    if lease_number(name).is_some() {
        return parent.strip_suffix("/leases");
    }
    let is_random = name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_random && exists(&format!("{parent}{KAZOO_QUEUE}"))).then_some(parent)
}

/// The semaphore whose clients wait in `lock`.
fn semaphore_of_queue<'a>(lock: &'a str, exists: &impl Fn(&str) -> bool) -> Option<&'a str> {
    let curators = lock.strip_suffix("/locks").filter(|it| exists(&format!("{it}/leases")));
    curators.or_else(|| lock.strip_suffix(KAZOO_QUEUE).filter(|it| exists(it)))
}

/// Whether, by its path, `node` may hold a lock or wait for one.
pub fn is_claim(node: &str, exists: impl Fn(&str) -> bool) -> bool {
    let name = path::name(node);
    name == FIXED_NAME
        || Contender::parse(name).or_else(|| Contender::bare(name)).is_some()
        || semaphore_of_lease(node, &exists).is_some()
}

/// Sorts nodes for which [`is_claim`] holds into locks, in order of their paths. `session_of` gives
/// the owner of an ephemeral node.
pub fn find_locks<'a, Session: PartialEq>(
    claims: impl IntoIterator<Item = &'a str>,
    session_of: impl Fn(&str) -> Option<Session>,
    exists: impl Fn(&str) -> bool,
) -> Vec<Lock> {
    let (mut locks, mut lines) = (BTreeMap::<_, Lock>::new(), BTreeMap::<_, Vec<_>>::new());
    for node in claims {
        match (semaphore_of_lease(node, &exists), path::parent(node)) {
            (Some(semaphore), _) if session_of(node).is_some() => {
                let lease = Party { node: node.to_owned(), access: Access::Lease };
                locks.entry(semaphore).or_default().holders.push(lease);
            }
            (None, Some(parent)) => lines.entry(parent).or_default().push(path::name(node)),
            _ => {}
        }
    }
    for lock in locks.values_mut() {
        lock.holders.sort_by_key(|it| (lease_number(&it.node), it.node.clone()));
    }
    for (parent, names) in lines {
        let path_of = |name: &str| format!("{parent}/{name}");
        let survey = Survey::of(names, |name| session_of(&path_of(name)));
        let party = |it: &Contender<'_>| Party { node: path_of(it.name), access: it.access };
        let (holders, waiters) = (survey.holders.iter(), survey.waiters.iter());
        let Some(semaphore) = semaphore_of_queue(parent, &exists) else {
            let lock = locks.entry(parent).or_default();
            lock.holders.extend(holders.map(party));
            lock.waiters.extend(waiters.map(party));
            lock.warning = survey.warning;
            continue;
        };
        let lock = locks.entry(semaphore).or_default();
        let queue = holders.chain(waiters).map(|it| Party { access: Access::Lease, ..party(it) });
        lock.waiters.extend(queue);
        // In Curator the head of the queue makes its lease first, and then waits for room.
        let head = lock.waiters.first().and_then(|head| session_of(&head.node));
        let is_heads =
            |it: &mut Party| lease_number(&it.node).is_some() && session_of(&it.node) == head;
        if lock.holders.len() > 1 {
            lock.holders.pop_if(is_heads);
        }
    }
    let used = locks.into_iter().filter(|(_, it)| !it.holders.is_empty() || !it.waiters.is_empty());
    used.map(|(path, lock)| Lock { path: path::canonical(path).to_owned(), ..lock }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node comes with its session, or with 0 if it is not ephemeral.
    fn summary(nodes: &[(&str, u8)]) -> Vec<(String, usize, usize)> {
        let exists = |path: &str| {
            nodes
                .iter()
                .any(|(node, _)| *node == path || path::ancestors(node).any(|it| it == path))
        };
        let session_of = |path: &str| {
            nodes.iter().find(|(node, session)| *node == path && *session != 0).map(|it| it.1)
        };
        let claims = nodes.iter().map(|it| it.0).filter(|node| is_claim(node, exists));
        let locks = find_locks(claims, session_of, exists).into_iter();
        locks.map(|lock| (lock.path, lock.holders.len(), lock.waiters.len())).collect()
    }

    #[test]
    fn a_semaphore_is_one_lock() {
        let curator = [
            ("/s/leases/_c_a-lease-0000000000", 1),
            ("/s/leases/_c_c-lease-0000000002", 3),
            ("/s/leases/_c_b-lease-0000000001", 2),
            ("/s/locks/_c_c-lock-0000000002", 3),
            ("/s/locks/_c_d-lock-0000000003", 4),
        ];
        assert_eq!(summary(&curator), [("/s".into(), 2, 2)]);
        assert_eq!(summary(&curator[..3]), [("/s".into(), 3, 0)]);
        let kazoo =
            [("/k/0123456789abcdef0123456789abcdef", 1), ("/k-__lock__/b__lock__0000000001", 2)];
        assert_eq!(summary(&kazoo), [("/k".into(), 1, 1)]);
        assert_eq!(summary(&kazoo[..1]), [], "a random name alone is no lease");
    }

    #[test]
    fn bare_numbers_are_a_lock_only_if_they_are_ephemeral() {
        let nodes = [("/q/0000000001", 2), ("/q/0000000000", 1), ("/items/0000000000", 0)];
        assert_eq!(summary(&nodes), [("/q".into(), 1, 1)]);
    }
}
