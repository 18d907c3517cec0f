//! The names of lock and election nodes, as Curator, kazoo, go-zookeeper and Ringkeeper's recipes
//! write them.
//!
//! Each library waits only for names of its own kind, and no one name suits them all. So one of
//! our contenders is a node for each kind, made in one multi. Their numbers are consecutive, so
//! every library finds it at the same place in the line, and waits only ever point backwards.

mod census;
mod survey;

pub use census::{Lock, Party, find_locks, is_claim};
pub use survey::Survey;

/// What a contender asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// To hold the lock alone.
    Exclusive,
    /// To hold it together with other readers.
    Shared,
    /// To be the leader.
    Leader,
    /// To have one of a semaphore's leases.
    Lease,
}

impl Access {
    pub fn name(self) -> &'static str {
        match self {
            Access::Exclusive => "exclusive",
            Access::Shared => "shared",
            Access::Leader => "leader",
            Access::Lease => "semaphore",
        }
    }
}

/// Whose lock a contender is, which decides whom it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Family {
    Ringkeeper,
    CuratorMutex,
    CuratorReadWrite,
    Latch,
    Kazoo,
    Go,
    /// A queue whose nodes have no name but their number.
    Bare,
    /// Whoever creates [`FIXED_NAME`] without a place in the line.
    Fixed,
}

/// The name of the node in the simplest lock, which whoever creates it holds.
pub const FIXED_NAME: &str = "lock";

pub const MUTEX: &str = "lock-";
pub const LATCH: &str = "latch-";
pub const READ: &str = "__READ__";
pub const WRITE: &str = "__WRIT__";

/// The markers of an exclusive lock's nodes, in the order in which they are made.
pub const MUTEX_NODES: &[&str] = &[MUTEX, "also-__WRIT__", "also-__lock__"];
/// Those of a writer.
pub const WRITE_NODES: &[&str] = &[WRITE, "also-lock-", "also-__lock__"];
/// Those of a reader. kazoo's plain `Lock` overlooks `__rlock__`, so only `__lock__` keeps it out.
pub const READ_NODES: &[&str] = &[READ, "also-read-lock-", "also-read-__lock__"];

/// The first that fits counts, so one that ends in another comes before it.
const MARKERS: [(&str, Access, Family); 11] = [
    ("also-read-lock-", Access::Shared, Family::Ringkeeper),
    ("also-read-__lock__", Access::Shared, Family::Ringkeeper),
    ("also-lock-", Access::Exclusive, Family::Ringkeeper),
    ("also-__WRIT__", Access::Exclusive, Family::Ringkeeper),
    ("also-__lock__", Access::Exclusive, Family::Ringkeeper),
    (MUTEX, Access::Exclusive, Family::CuratorMutex),
    (LATCH, Access::Leader, Family::Latch),
    (READ, Access::Shared, Family::CuratorReadWrite),
    (WRITE, Access::Exclusive, Family::CuratorReadWrite),
    ("__lock__", Access::Exclusive, Family::Kazoo),
    ("__rlock__", Access::Shared, Family::Kazoo),
];
const SEQUENCE_DIGITS: usize = 10;

/// One client's place in a lock's line: a child of the lock's path, or several made together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contender<'a> {
    /// The name of its first node.
    pub name: &'a str,
    /// What it asks for.
    pub access: Access,
    /// How many nodes it has.
    pub nodes: usize,
    /// What comes before the marker.
    id: &'a str,
    family: Family,
    sequence: u64,
}

impl<'a> Contender<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (prefix, sequence) = split_sequence(name)?;
        let (id, access, family) = MARKERS.into_iter().find_map(|(marker, access, family)| {
            Some((prefix.strip_suffix(marker)?, access, family))
        })?;
        let family =
            if family == Family::CuratorMutex && is_go_id(id) { Family::Go } else { family };
        Some(Self { name, access, nodes: 1, id, family, sequence })
    }

    /// A node of a bare queue. Only reports count those, and only ephemeral ones.
    pub fn bare(name: &'a str) -> Option<Self> {
        let (_, sequence) = split_sequence(name).filter(|(prefix, _)| prefix.is_empty())?;
        let (access, family) = (Access::Exclusive, Family::Bare);
        Some(Self { name, access, nodes: 1, id: "", family, sequence })
    }

    /// The number in its name, which is its place in the line.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Whether this one node only repeats another, for a library that would overlook that.
    pub fn is_companion(&self) -> bool {
        self.family == Family::Ringkeeper && self.nodes == 1
    }

    /// Takes in the next node of the line, if that is one of this contender's.
    fn absorb(&mut self, next: &Self) -> bool {
        let is_own = next.family == Family::Ringkeeper && next.id == self.id;
        if is_own {
            self.family = Family::Ringkeeper;
            self.nodes += 1;
        }
        is_own
    }
}

/// go-zookeeper names its nodes as Curator does, but writes the random part without dashes.
fn is_go_id(id: &str) -> bool {
    let random = id.strip_prefix("_c_").and_then(|id| id.strip_suffix('-'));
    random.is_some_and(|random| random.len() == 32 && !random.contains('-'))
}

fn split_sequence(name: &str) -> Option<(&str, u64)> {
    let (prefix, digits) = name.split_at_checked(name.len().checked_sub(SEQUENCE_DIGITS)?)?;
    Some((prefix, digits.parse().ok()?))
}

/// A spent counter repeats 2147483647 or wraps to -2147483648, and then orders nothing.
pub fn is_past_counter(name: &str) -> bool {
    split_sequence(name).is_none_or(|(_, sequence)| sequence >= i32::MAX as u64)
}

/// The contenders among a lock's children, in order of arrival.
pub fn line_up<'a, Name: AsRef<str> + ?Sized + 'a>(
    children: impl IntoIterator<Item = &'a Name>,
) -> Vec<Contender<'a>> {
    let names = children.into_iter().map(AsRef::as_ref);
    in_order(names.filter_map(Contender::parse).collect())
}

/// A writer that becomes a reader gives all the new nodes its last number, so they follow its own.
fn in_order(mut nodes: Vec<Contender<'_>>) -> Vec<Contender<'_>> {
    nodes.sort_by_key(|it| (it.sequence, it.access == Access::Shared, it.is_companion()));
    nodes.dedup_by(|next, contender| contender.absorb(next));
    nodes
}

/// What the node called [`FIXED_NAME`] says of its owner. A last line identifies the claim.
pub fn owner_in_fixed_node(data: &[u8]) -> &[u8] {
    &data[..data.iter().rposition(|byte| *byte == b'\n').unwrap_or(data.len())]
}

/// The nearest contender that the one at `position` must wait for. It holds the lock if there is none.
pub fn blocker<'a>(line: &'a [Contender<'a>], position: usize) -> Option<&'a Contender<'a>> {
    let shares = line[position].access == Access::Shared;
    line[..position].iter().rfind(|ahead| !(shares && ahead.access == Access::Shared))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orders_every_library_by_sequence_and_skips_other_nodes() {
        let names = [
            "_c_ffff-lock-0000000004",
            "9a3e__rlock__0000000001",
            "leases",
            "锁锁锁锁",
            "_c_0000-__WRIT__0000000002",
            "qn-0000000007",
            "_c_aaaa-__READ__0000000000",
            "77ab__lock__0000000005",
            "_c_bbbb-__READ__0000000003",
        ]
        .map(String::from);
        let line = line_up(&names);
        let waits_for: Vec<_> =
            (0..line.len()).map(|at| blocker(&line, at).map(|ahead| ahead.sequence)).collect();
        assert_eq!(waits_for, [None, None, Some(1), Some(2), Some(3), Some(4)]);
        let holders =
            |gone| Survey::of(line[gone..].iter().map(|it| it.name), |_| None::<u8>).holders.len();
        assert_eq!([0, 5, 6].map(holders), [3, 1, 0]);
    }

    #[test]
    fn nodes_made_together_are_one_contender() {
        let claims = [("a", READ_NODES), ("b", READ_NODES), ("c", MUTEX_NODES), ("d", WRITE_NODES)];
        let prefixes = claims
            .iter()
            .flat_map(|(id, markers)| markers.iter().map(move |marker| format!("{id}-{marker}")))
            .chain(["lock-", "lock-"].map(String::from));
        let names = Vec::from_iter(prefixes.zip(0..).map(|(name, at)| format!("{name}{at:010}")));
        let line = line_up(names.iter().rev());
        let summary = Vec::from_iter(line.iter().map(|one| (one.sequence, one.nodes)));
        assert_eq!(summary, [(0, 3), (3, 3), (6, 3), (9, 3), (12, 1), (13, 1)]);
        assert_eq!(blocker(&line, 1), None);

        // What is left of a reader keeps its place, and still shares.
        let line = line_up(&names[1..]);
        assert_eq!((line[0].nodes, blocker(&line, 1)), (2, None));
    }

    #[test]
    fn notices_a_spent_counter() {
        assert!(!is_past_counter("lock-2147483646"));
        assert!(is_past_counter("lock-2147483647"));
        assert!(is_past_counter("lock--2147483648"));
    }
}
