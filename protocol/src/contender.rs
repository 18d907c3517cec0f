//! The names of lock and election nodes, as Curator, kazoo and Ringkeeper's recipes write them.

/// What a contender asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// To hold the lock alone.
    Exclusive,
    /// To hold it together with other readers.
    Shared,
    /// To be the leader.
    Leader,
}

impl Access {
    pub fn name(self) -> &'static str {
        match self {
            Access::Exclusive => "exclusive",
            Access::Shared => "shared",
            Access::Leader => "leader",
        }
    }
}

/// The name of an exclusive lock's one node.
pub const FIXED_NAME: &str = "lock";

pub const MUTEX: &str = "lock-";
pub const LATCH: &str = "latch-";
pub const READ: &str = "__READ__";
pub const WRITE: &str = "__WRIT__";

const MARKERS: [(&str, Access); 6] = [
    (MUTEX, Access::Exclusive),
    (LATCH, Access::Leader),
    (READ, Access::Shared),
    (WRITE, Access::Exclusive),
    ("__lock__", Access::Exclusive),
    ("__rlock__", Access::Shared),
];
const SEQUENCE_DIGITS: usize = 10;

/// A child of a lock's path that holds the lock or waits for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contender<'a> {
    /// The node's name.
    pub name: &'a str,
    /// What it asks for.
    pub access: Access,
    sequence: u64,
}

impl<'a> Contender<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (prefix, sequence) = split_sequence(name)?;
        let (_, access) = MARKERS.into_iter().find(|(marker, _)| prefix.ends_with(marker))?;
        Some(Self { name, access, sequence })
    }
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
    let mut line: Vec<_> = names.filter_map(Contender::parse).collect();
    line.sort_by_key(|contender| contender.sequence);
    line
}

/// How many at the head of the line hold the lock.
pub fn holders(line: &[Contender<'_>]) -> usize {
    line.iter().take_while(|one| one.access == Access::Shared).count().max(1).min(line.len())
}

/// What the one node of an exclusive lock says of its owner. A last line identifies the claim.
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
        assert_eq!([0, 1, 2, 6].map(|gone| holders(&line[gone..])), [2, 1, 1, 0]);
    }

    #[test]
    fn notices_a_spent_counter() {
        assert!(!is_past_counter("lock-2147483646"));
        assert!(is_past_counter("lock-2147483647"));
        assert!(is_past_counter("lock--2147483648"));
    }
}
