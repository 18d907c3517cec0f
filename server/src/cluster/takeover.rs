//! Agreeing on which member's ZooKeeper data a cluster begins with.
//!
//! The choice is ZooKeeper's own: among a majority that is there with its data, the highest epoch
//! and zxid hold every committed write. But any majority may choose, and any member may die on the
//! way, so the choice is made by one instance of Paxos. Its messages are the members' hellos.

use fastrand::Rng;
use ringkeeper_storage::membership::{ClusterId, Founding, MemberId, Membership, participants};
use ringkeeper_storage::roster::{Ballot, Ballots, Motion};

use super::files;
use super::founding::{Present, Step};
use super::message::{Configuration, Estate};
use super::voters::is_majority;

/// The next thing for `own` to do, among the members that are `present`, of which it is one. A
/// member begins a ballot only if it `may_begin`. An error says what is awaited.
pub(super) fn step(
    own: &Present<'_>,
    present: &[Present<'_>],
    may_begin: bool,
    rng: &mut Rng,
) -> Result<Step, String> {
    let motions = || present.iter().filter_map(|one| one.offer.ballots.accepted.as_ref());
    if let Some(motion) = motions().find(|motion| lacking_votes(motion, present).is_none()) {
        return Ok(Step::Join(motion.founding.clone()));
    }
    let latest = motions().max_by_key(|motion| motion.ballot);
    let promised = present.iter().filter_map(|one| one.offer.ballots.promised).max();
    let mut ballots = own.offer.ballots.clone();
    if let Some(motion) = latest.filter(|motion| Some(motion.ballot) >= ballots.promised) {
        ballots.accepted = Some(motion.clone());
    }
    ballots.promised = promised;
    if ballots != own.offer.ballots {
        return Ok(Step::Bind(ballots));
    }
    let configurations = in_force(present)?;
    if let Some(absent) =
        latest.filter(|it| Some(it.ballot) == promised).and_then(|it| lacking_votes(it, present))
    {
        return Err(format!("waiting for {absent}, which took part in choosing ZooKeeper's data"));
    }
    if heirs(present).map(|(id, _)| id).min() != Some(own.id) {
        return Ok(Step::Wait);
    }
    Ok(match promised {
        Some(ballot) if ballot.by == own.id => {
            if present.iter().any(|one| one.offer.ballots.promised != promised) {
                return Ok(Step::Wait);
            }
            let motion = match latest {
                Some(earlier) => Motion { ballot, ..earlier.clone() },
                None => propose(ballot, present, &configurations, rng)?,
            };
            Step::Bind(Ballots { promised, accepted: Some(motion) })
        }
        _ if may_begin => {
            let ballot = Ballot { round: promised.map_or(1, |it| it.round + 1), by: own.id };
            Step::Bind(Ballots { promised: Some(ballot), ..ballots })
        }
        _ => Step::Wait,
    })
}

fn heirs<'a>(present: &[Present<'a>]) -> impl Iterator<Item = (MemberId, &'a Estate)> {
    present.iter().filter_map(|one| Some((one.id, one.offer.estate.as_ref()?)))
}

pub(super) fn names(ids: impl Iterator<Item = MemberId>) -> String {
    Vec::from_iter(ids.map(|id| format!("server {id}"))).join(", ")
}

/// Names those whose acceptance `motion` still needs, if it does. Only the disks that it was made
/// from count, since another may hold later writes.
fn lacking_votes(motion: &Motion, present: &[Present<'_>]) -> Option<String> {
    let has_accepted = |id| {
        present.iter().filter(|one| one.id == id).any(|one| {
            motion.founding.disks.contains(&(id, one.disk))
                && one.offer.ballots.accepted.as_ref().is_some_and(|it| it.ballot == motion.ballot)
        })
    };
    let named = motion.founding.disks.iter().map(|&(id, _)| id);
    let is_chosen = motion.quorums.iter().all(|voters| is_majority(voters, has_accepted));
    (!is_chosen).then(|| names(named.filter(|&id| !has_accepted(id))))
}

/// The newest committed configuration and all later ones, if enough of each is present.
fn in_force<'a>(present: &[Present<'a>]) -> Result<Vec<(MemberId, &'a Configuration)>, String> {
    let shown =
        || heirs(present).flat_map(|(id, it)| it.configurations.iter().map(move |it| (id, it)));
    let newest = shown().filter(|(_, it)| it.is_committed).map(|(_, it)| it.version).max();
    let all = Vec::from_iter(shown().filter(|(_, it)| Some(it.version) >= newest));
    for &(id, configuration) in &all {
        let voters = Vec::from_iter(participants(&configuration.members));
        let differs = |it: &Configuration| {
            it.version == configuration.version && participants(&it.members).ne(voters.clone())
        };
        if let Some((other, _)) = all.iter().find(|(_, it)| differs(it)) {
            return Err(format!(
                "refusing to take over from ZooKeeper: servers {id} and {other} list different \
                 participants; give them the server.N lines that ZooKeeper last ran with"
            ));
        }
        let has_data = |id| heirs(present).any(|(heir, _)| heir == id);
        // With every voter there, whatever data is left is among them.
        let is_whole = voters.iter().all(|&id| present.iter().any(|one| one.id == id));
        if !is_majority(&voters, has_data) && !is_whole {
            return Err(format!(
                "waiting until a majority runs Ringkeeper on its ZooKeeper data; go on with {}",
                names(voters.iter().copied().filter(|&id| !has_data(id)))
            ));
        }
    }
    Ok(all)
}

fn propose(
    ballot: Ballot,
    present: &[Present<'_>],
    configurations: &[(MemberId, &Configuration)],
    rng: &mut Rng,
) -> Result<Motion, String> {
    let with_voter = |id| {
        configurations.iter().filter(move |(_, it)| participants(&it.members).any(|one| one == id))
    };
    let voters = heirs(present).filter(|&(id, _)| with_voter(id).next().is_some());
    let (winner, best) = voters
        .max_by_key(|(_, it)| (it.epoch, it.base.last_zxid))
        .ok_or("only an observer holds ZooKeeper's data; put it on a participant")?;
    // ZooKeeper would commit a change that its new leader had logged, and drop any other.
    let rank =
        |(id, it): &&(MemberId, &Configuration)| (it.is_committed || *id == winner, it.version);
    let (_, chosen) = with_voter(winner).max_by_key(rank).expect("the winner is a voter");
    let filed = Vec::from_iter(present.iter().map(|one| (one.id, one.filed)));
    let mut membership = Membership::of(match chosen.version {
        0 => files::merge(&chosen.members, &filed, &[]),
        _ => chosen.members.clone(),
    });
    membership.version = heirs(present).map(|(_, it)| it.base.first_zxid).fold(1 << 32, i64::max);
    let disks = present.iter().map(|one| (one.id, one.disk)).collect();
    let (cluster, lineage) = (ClusterId(rng.u64(1..)), best.base.digest);
    let quorums =
        configurations.iter().map(|(_, it)| participants(&it.members).collect()).collect();
    Ok(Motion { ballot, founding: Founding { cluster, lineage, membership, disks }, quorums })
}

#[cfg(test)]
mod tests {
    use ringkeeper_protocol::Zxid;
    use ringkeeper_storage::membership::DiskId;

    use super::*;
    use crate::cluster::message::{FoundingOffer, OfferedBase};
    use crate::cluster::voters::tests::list;

    /// Its digest is its zxid, so a founding's lineage says whose data won.
    fn offer(epoch: u32, zxid: u64, configurations: &[(i64, bool, &[u64])]) -> FoundingOffer {
        let base = OfferedBase {
            digest: ClusterId(zxid),
            last_zxid: Zxid(zxid as i64),
            first_zxid: 9 << 32,
        };
        let configurations = configurations.iter().map(|&(version, is_committed, ids)| {
            Configuration { version, is_committed, members: list(ids) }
        });
        let estate = Some(Estate { epoch, base, configurations: configurations.collect() });
        FoundingOffer { estate, ..empty() }
    }

    fn empty() -> FoundingOffer {
        let (voters, bootstrap, base, estate, ballots) = Default::default();
        FoundingOffer { voters, bootstrap, base, estate, ballots }
    }

    /// Server `me + 1` takes a step, seeing each server's offer as `view` has it.
    fn take_step(
        me: usize,
        view: &[Option<&FoundingOffer>],
        rng: &mut Rng,
    ) -> Result<Step, String> {
        let at = |index: usize| {
            let (id, disk) = (MemberId(index as u64 + 1), DiskId(index as u64));
            Some(Present { id, disk, offer: view[index]?, filed: &[] })
        };
        step(&at(me).unwrap(), &Vec::from_iter((0..view.len()).filter_map(at)), true, rng)
    }

    fn settle(mut offers: Vec<Option<FoundingOffer>>) -> Result<Founding, String> {
        let mut last = Err("nothing happened".to_string());
        for me in (0..offers.len()).cycle().take(100) {
            let view = Vec::from_iter(offers.iter().map(Option::as_ref));
            match view[me].map(|_| take_step(me, &view, &mut Rng::with_seed(1))) {
                Some(Ok(Step::Join(founding))) => return Ok(founding),
                Some(Ok(Step::Bind(ballots))) => offers[me].as_mut().unwrap().ballots = ballots,
                Some(Err(awaited)) => last = Err(awaited),
                _ => {}
            }
        }
        last
    }

    const STATIC: &[(i64, bool, &[u64])] = &[(0, true, &[1, 2, 3])];

    #[test]
    fn the_highest_epoch_wins_and_then_the_highest_zxid() {
        let winner = |offers| settle(offers).map(|founding| founding.lineage.0);
        let heir = |epoch, zxid| Some(offer(epoch, zxid, STATIC));
        assert_eq!(winner(vec![heir(1, 5), None, heir(1, 6)]), Ok(6));
        assert_eq!(winner(vec![heir(2, 5), heir(1, 7), heir(1, 6)]), Ok(5));
        assert_eq!(winner(vec![Some(empty()), heir(1, 7), Some(empty())]), Ok(7));
        let awaited = winner(vec![Some(empty()), heir(1, 7), None]).unwrap_err();
        assert!(awaited.ends_with("go on with server 1, server 3"), "{awaited}");
        let other = Some(offer(1, 7, &[(0, true, &[1, 2])]));
        assert!(
            winner(vec![heir(1, 5), other, None]).unwrap_err().contains("different participants")
        );
    }

    #[test]
    fn a_reconfig_that_may_have_committed_needs_its_majority_too() {
        let (old, new): (&[u64], &[u64]) = (&[1, 2, 3], &[2, 3, 4, 5, 6]);
        let stale = || Some(offer(1, 5, &[(1, true, old)]));
        let changing = || Some(offer(1, 6, &[(1, true, old), (6, false, new)]));
        assert!(settle(vec![stale(), changing()]).unwrap_err().contains("server 4"));
        let founding = settle(vec![None, changing(), stale(), changing()]).unwrap();
        assert_eq!((founding.membership.members, founding.lineage.0), (list(new), 6));

        let changed = || Some(offer(1, 7, &[(6, true, new)]));
        assert!(settle(vec![stale(), stale(), changed()]).is_err());
        assert!(settle(vec![None, None, None, changed(), changed(), changed()]).is_ok());
    }

    /// Links come and go, and hellos arrive late. Nobody hears that another has joined.
    #[test]
    fn no_two_members_choose_differently() {
        let mut rivalries = 0;
        for seed in 0..300 {
            let mut rng = Rng::with_seed(seed);
            let all: &[u64] = &[1, 2, 3, 4, 5][..3 + 2 * (seed as usize % 2)];
            let mut offers = Vec::from_iter(all.iter().map(|&id| offer(1, id, &[(0, true, all)])));
            let mut heard = vec![vec![None; all.len()]; all.len()];
            let (mut chosen, mut proposed) = (Vec::new(), Vec::new());
            for _ in 0..600 {
                let (me, other) = (rng.usize(..all.len()), rng.usize(..all.len()));
                heard[me][other] = (rng.u8(..3) != 0).then(|| offers[other].clone());
                heard[me][me] = Some(offers[me].clone());
                match take_step(me, &Vec::from_iter(heard[me].iter().map(Option::as_ref)), &mut rng)
                {
                    Ok(Step::Join(founding)) => chosen.push(founding),
                    Ok(Step::Bind(ballots)) => {
                        proposed.extend(ballots.accepted.as_ref().map(|it| it.founding.cluster));
                        offers[me].ballots = ballots;
                    }
                    _ => {}
                }
            }
            assert!(chosen.iter().all(|one| *one == chosen[0]), "seed {seed}");
            rivalries += usize::from(proposed.iter().any(|one| *one != proposed[0]));
            let last = settle(offers.into_iter().map(Some).collect()).unwrap();
            assert!(chosen.first().is_none_or(|first| *first == last), "seed {seed}");
        }
        assert!(rivalries > 0, "no two foundings ever competed");
    }
}
