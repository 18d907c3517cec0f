//! Taking the members' files as requests to change the membership.
//!
//! The log stays the authority. A list becomes the membership only when a majority of today's
//! voters ask for it, and a majority of its own participants ask too and have caught up. So an edit
//! that is half done, taken back or contradicted changes nothing.

use ringkeeper_storage::membership::{Member, MemberId, Membership, participants, roles};

use super::message::Listing;
use super::voters::is_majority;

/// A member, and the lines of its file.
pub(super) type Filed<'a> = (MemberId, &'a [Member]);

/// The members that the files agree on, if they are not those of `current`. `is_reconfigured` says
/// that a reconfig made `current`.
pub(super) fn agreed(
    listings: &[(MemberId, &Listing)],
    current: &Membership,
    is_reconfigured: bool,
    is_synced: impl Fn(MemberId) -> bool,
) -> Option<Vec<Member>> {
    let asking = || listings.iter().filter(|(_, listing)| listing.edited_at.is_some());
    asking().find_map(|(_, candidate)| {
        let wanted = roles(&candidate.filed);
        let alike = Vec::from_iter(asking().filter(|(_, it)| roles(&it.filed) == wanted));
        let listing_of = |id| alike.iter().find(|(from, _)| *from == id).map(|(_, it)| it);
        // A file that has not been touched since the reconfig must not undo it.
        let may_be_old = !is_reconfigured || wanted == roles(&current.members);
        let is_fresh = |it: &&Listing| may_be_old || it.edited_at >= Some(current.version);
        let is_asked = is_majority(&current.voters, |id| listing_of(id).is_some_and(is_fresh));
        let wanted = Vec::from_iter(participants(&candidate.filed));
        let is_ready = is_majority(&wanted, |id| listing_of(id).is_some() && is_synced(id));
        let files = Vec::from_iter(alike.iter().map(|(from, it)| (*from, &it.filed[..])));
        (is_asked && is_ready)
            .then(|| merge(&candidate.filed, &files, &current.members))
            .filter(|members| *members != current.members)
    })
}

/// `list`, with the line for each member that most of the others have. Its own often names no
/// address that they could dial. Where they differ, its line in `current` stays, or else its own.
pub(super) fn merge(list: &[Member], files: &[Filed<'_>], current: &[Member]) -> Vec<Member> {
    let best = |line: &Member| {
        let is_it = |it: &&Member| (it.id, it.is_observer) == (line.id, line.is_observer);
        let lines = |is_own: bool| {
            let files = files.iter().filter(move |(from, _)| (*from == line.id) == is_own);
            files.filter_map(move |(_, lines)| lines.iter().find(is_it))
        };
        let count = |one: &&Member| lines(false).filter(|other| other == one).count();
        let (usual, others) = (
            lines(false).max_by_key(count),
            participants(list).filter(|&id| id != line.id).count(),
        );
        let known =
            current.iter().filter(is_it).chain(lines(true)).find(|it| !it.peer.is_wildcard());
        usual.filter(|it| count(it) > others / 2).or(known).or(usual).unwrap_or(line).clone()
    };
    list.iter().map(best).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::voters::tests::list;

    fn listing(filed: Vec<Member>, edited_at: Option<i64>) -> Listing {
        let (version, logged, voters, client_port) = Default::default();
        Listing { version, logged, voters, filed, edited_at, client_port }
    }

    /// Server `n` has the `n`th file.
    fn outcome(
        current: &[u64],
        files: &[Listing],
        is_reconfigured: bool,
        behind: u64,
    ) -> Option<Vec<Member>> {
        let listings = Vec::from_iter((1..).map(MemberId).zip(files));
        agreed(&listings, &Membership::of(list(current)), is_reconfigured, |id| id.0 != behind)
    }

    #[test]
    fn a_list_needs_a_majority_of_the_voters_and_of_itself() {
        let (three, five, other) = (&[1, 2, 3][..], &[1, 2, 3, 4, 5][..], &[1, 2, 3, 4, 6][..]);
        for (current, files, behind, expected) in [
            (three, vec![five, three, three, five, five], 0, None),
            (three, vec![five, five, three], 0, None),
            (three, vec![five, five, three, five], 4, None),
            (three, vec![five, five, three, five], 0, Some(five)),
            (three, vec![five, other, three, five, five], 0, None),
            (five, vec![three, three, five, five, five], 0, None),
            (five, vec![three, three, three, five, five], 0, Some(three)),
        ] {
            let files = Vec::from_iter(files.into_iter().map(|ids| listing(list(ids), Some(0))));
            assert_eq!(outcome(current, &files, false, behind), expected.map(list), "{files:?}");
        }
    }

    #[test]
    fn a_file_counts_only_if_it_was_edited_since_the_last_reconfig() {
        let (old, new) = (Some((1 << 32) - 1), Some(1 << 32));
        for (edits, is_followed) in
            [([old, new, new], false), ([None, new, new], false), ([new; 3], true)]
        {
            let files = edits.map(|at| listing(list(&[1, 2, 3]), at));
            assert_eq!(outcome(&[1, 2, 3, 4, 5], &files, true, 0).is_some(), is_followed);
        }
    }

    #[test]
    fn an_address_changes_when_the_other_members_agree_on_it() {
        let hosts_of_first = |hosts: [&str; 3]| {
            let mut files = hosts.map(|_| listing(list(&[1, 2, 3]), Some(0)));
            files.iter_mut().zip(hosts).for_each(|(it, host)| it.filed[0].peer.host = host.into());
            outcome(&[1, 2, 3], &files, false, 0).map(|members| members[0].peer.host.clone())
        };
        assert_eq!(hosts_of_first(["0.0.0.0", "zk1", "zk1"]), None);
        assert_eq!(hosts_of_first(["new", "new", "zk1"]), None);
        assert_eq!(hosts_of_first(["0.0.0.0", "new", "new"]), Some("new".into()));
    }
}
