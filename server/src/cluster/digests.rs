//! Members compare digests of their state at the same entry, and one that differs stops.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ringkeeper_protocol::Zxid;
use ringkeeper_storage::State;
use ringkeeper_storage::membership::{MemberId, Membership};

use super::Divergence;
use super::message::PeerMessage;
use crate::time::Moment;

const INTERVAL: Duration = Duration::from_secs(5);
/// How long a member that differs from the leader waits for a majority to take its side.
const PATIENCE: Duration = Duration::from_secs(2);
/// `hash` lists the tree's digest about once in this many zxids, for the last so many times.
const HISTORY_STEP: i64 = 128;
const HISTORY_LENGTH: usize = 1024;

/// The latest digest of each member.
#[derive(Default)]
pub struct Digests {
    /// How often another member's has differed from this one's.
    pub mismatches: u64,
    last_proposed: (Zxid, Moment),
    /// This member's latest: the entry, the digest, and when.
    own: Option<(u64, u64, Moment)>,
    others: BTreeMap<MemberId, (u64, u64)>,
    history: VecDeque<(Zxid, u64)>,
}

impl Digests {
    /// An idle cluster writes nothing.
    pub fn is_due(&mut self, zxid: Zxid, now: Moment) -> bool {
        let is_due = zxid != self.last_proposed.0 && now - self.last_proposed.1 >= INTERVAL;
        if is_due {
            self.last_proposed = (zxid, now);
        }
        is_due
    }

    pub fn follow(&mut self, state: &State) {
        let step = |zxid: Zxid| zxid.0 / HISTORY_STEP;
        if self.history.back().is_none_or(|&(last, _)| step(last) != step(state.zxid())) {
            if self.history.len() == HISTORY_LENGTH {
                self.history.pop_front();
            }
            self.history.push_back((state.zxid(), state.tree_digest()));
        }
    }

    pub fn history(&self) -> Vec<(Zxid, u64)> {
        self.history.iter().copied().collect()
    }

    /// Returns what to tell the others.
    pub(super) fn take_own(&mut self, state: &State, now: Moment) -> PeerMessage {
        let (index, digest) = (state.applied().index, state.digest());
        self.own = Some((index, digest, now));
        let differing = self.others.values().filter(|it| it.0 == index && it.1 != digest);
        self.mismatches += differing.count() as u64;
        PeerMessage::Digest { index, digest }
    }

    pub fn heard(&mut self, from: MemberId, index: u64, digest: u64) {
        self.mismatches += u64::from(self.own.is_some_and(|own| own.0 == index && own.1 != digest));
        self.others.insert(from, (index, digest));
    }

    /// A majority outweighs the leader, so a leader that has gone wrong stops only itself.
    pub fn verdict(
        &self,
        membership: &Membership,
        me: MemberId,
        leader: Option<MemberId>,
        now: Moment,
    ) -> Result<(), Divergence> {
        let Some((index, own, at)) = self.own else { return Ok(()) };
        let digest_of = |id: MemberId| match self.others.get(&id) {
            _ if id == me => Some(own),
            theirs => theirs.filter(|(at_index, _)| *at_index == index).map(|(_, digest)| *digest),
        };
        let digests = || membership.voters.iter().filter_map(|&id| digest_of(id));
        let has_majority = |digest: &u64| {
            digests().filter(|other| other == digest).count() > membership.voters.len() / 2
        };
        let leaders = || leader.and_then(digest_of).filter(|_| now - at > PATIENCE);
        match digests().find(has_majority).or_else(leaders) {
            Some(right) if right != own => Err(Divergence::State { index }),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether server 1, with digest 7, stops after `waited`, given the others' digests.
    fn stops(others: &[(u64, u64)], leader: u64, waited: Duration) -> bool {
        let voters = [1, 2, 3].map(MemberId).to_vec();
        let membership = Membership { voters, ..Membership::standalone() };
        let mut digests = Digests { own: Some((10, 7, Moment::START)), ..Digests::default() };
        others.iter().for_each(|&(id, digest)| digests.heard(MemberId(id), 10, digest));
        digests
            .verdict(&membership, MemberId(1), Some(MemberId(leader)), Moment::START + waited)
            .is_err()
    }

    #[test]
    fn only_the_odd_member_stops() {
        assert!(stops(&[(2, 8), (3, 8)], 1, Duration::ZERO), "even a leader yields to a majority");
        assert!(!stops(&[(2, 8), (3, 7)], 2, INTERVAL), "a majority outweighs the leader");
        assert!(!stops(&[(2, 8)], 2, Duration::ZERO), "the third member may yet speak");
        assert!(stops(&[(2, 8)], 2, INTERVAL), "without a majority the leader decides");
        assert!(!stops(&[(2, 8)], 1, INTERVAL));
    }
}
