//! Members compare digests of their state at the same entry, and one that differs stops.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ringkeeper_protocol::Zxid;
use ringkeeper_storage::changes::ChangeList;
use ringkeeper_storage::membership::{MemberId, Membership};

use super::peer_message::PeerMessage;
use super::{Fatal, Sequencer};
use crate::time::Moment;

const INTERVAL: Duration = Duration::from_secs(5);
/// How long a member that differs from the leader waits for a majority to take its side.
const PATIENCE: Duration = Duration::from_secs(2);
/// `hash` lists the tree's digest about once in this many zxids, for the last so many times.
const HISTORY_STEP: i64 = 128;
const HISTORY_LENGTH: usize = 1024;

#[derive(Default)]
pub(super) struct Audits {
    last_proposed: (Zxid, Moment),
    /// This member's latest: the entry, the digest, and when.
    own: Option<(u64, u64, Moment)>,
    others: BTreeMap<MemberId, (u64, u64)>,
    pub history: VecDeque<(Zxid, u64)>,
}

impl Audits {
    /// An idle cluster writes nothing.
    pub fn is_due(&mut self, zxid: Zxid, now: Moment) -> bool {
        let is_due = zxid != self.last_proposed.0 && now - self.last_proposed.1 >= INTERVAL;
        if is_due {
            self.last_proposed = (zxid, now);
        }
        is_due
    }

    pub fn heard(&mut self, from: MemberId, index: u64, digest: u64) {
        self.others.insert(from, (index, digest));
    }

    /// A majority outweighs the leader, so a leader that has gone wrong stops only itself.
    pub fn verdict(
        &self,
        membership: &Membership,
        me: MemberId,
        leader: Option<MemberId>,
        now: Moment,
    ) -> Result<(), Fatal> {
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
            Some(right) if right != own => Err(Fatal::Diverged { index }),
            _ => Ok(()),
        }
    }
}

impl Sequencer {
    pub(super) fn audit(&mut self, list: &ChangeList, now: Moment) {
        let (zxid, history) = (self.state.zxid(), &mut self.audits.history);
        if history.back().is_none_or(|(last, _)| last.0 / HISTORY_STEP != zxid.0 / HISTORY_STEP) {
            if history.len() == HISTORY_LENGTH {
                history.pop_front();
            }
            history.push_back((zxid, self.state.tree_digest()));
        }
        if list.is_audit {
            let (index, digest) = (self.state.applied().index, self.state.digest());
            self.audits.own = Some((index, digest, now));
            for &member in self.peers.keys() {
                self.consensus.send(member, PeerMessage::Digest { index, digest });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether server 1, with digest 7, stops after `waited`, given the others' digests.
    fn stops(others: &[(u8, u64)], leader: u8, waited: Duration) -> bool {
        let voters = [1, 2, 3].map(MemberId).to_vec();
        let membership = Membership { voters, ..Membership::standalone() };
        let mut audits = Audits { own: Some((10, 7, Moment::START)), ..Audits::default() };
        others.iter().for_each(|&(id, digest)| audits.heard(MemberId(id), 10, digest));
        audits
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
