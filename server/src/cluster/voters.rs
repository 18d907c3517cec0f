//! Which of the members vote.

use ringkeeper_storage::membership::{Member, MemberId, Membership, participants};

/// The participants of `members` that vote already, or have caught up.
pub(super) fn ready(
    members: &[Member],
    current: &Membership,
    is_synced: impl Fn(MemberId) -> bool,
) -> Vec<MemberId> {
    participants(members).filter(|&id| current.votes(id) || is_synced(id)).collect()
}

/// Those, and while a newcomer is awaited, one that is leaving if that makes their number odd. A
/// quorum is then no larger, so the cluster can lose a member even in the middle of a replacement.
pub(super) fn choose(
    members: &[Member],
    current: &Membership,
    is_synced: impl Fn(MemberId) -> bool,
) -> Vec<MemberId> {
    let mut voters = ready(members, current, &is_synced);
    if voters.len() < participants(members).count() && voters.len().is_multiple_of(2) {
        let leaving = current.voters.iter().copied().filter(|id| !voters.contains(id));
        voters.extend(leaving.max_by_key(|&id| is_synced(id)));
        voters.sort_unstable();
    }
    voters
}

/// Whether `counts` holds for more than half of `ids`.
pub(super) fn is_majority(ids: &[MemberId], counts: impl Fn(MemberId) -> bool) -> bool {
    ids.iter().filter(|&&id| counts(id)).count() > ids.len() / 2
}

#[cfg(test)]
pub(super) mod tests {
    use ringkeeper_storage::membership::lines;

    use super::*;

    pub fn list(ids: &[u64]) -> Vec<Member> {
        let line = |id| lines::parse(&format!("server.{id}"), &format!("zk{id}:1:2")).unwrap();
        ids.iter().map(line).collect()
    }

    #[test]
    fn a_replaced_voter_stays_until_its_successor_has_caught_up() {
        for (before, after, synced, voters) in [
            (&[1, 2, 3][..], &[1, 2, 4][..], &[1, 2, 3][..], &[1, 2, 3][..]),
            (&[1, 2, 3], &[1, 2, 4], &[1, 2, 3, 4], &[1, 2, 4]),
            (&[1, 2, 3], &[1, 2], &[1, 2, 3], &[1, 2]),
            (&[1, 2, 3, 4, 5], &[1, 2, 3, 6, 7], &[1, 2, 3, 4, 5], &[1, 2, 3]),
            (&[1, 2, 3, 4, 5], &[1, 2, 3, 6, 7], &[1, 2, 3, 4, 6], &[1, 2, 3, 4, 6]),
        ] {
            let chosen =
                choose(&list(after), &Membership::of(list(before)), |id| synced.contains(&id.0));
            assert_eq!(
                Vec::from_iter(chosen.iter().map(|id| id.0)),
                voters,
                "{after:?} {synced:?}"
            );
        }
    }
}
