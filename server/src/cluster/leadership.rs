//! What a leader does of its own accord, for one term.

use bytes::Bytes;
use fastrand::Rng;
use ringkeeper_protocol::ErrorCode;
use ringkeeper_storage::State;
use ringkeeper_storage::command::{Directive, RULES_VERSION};
use ringkeeper_storage::membership::{Founding, MemberId};

use super::consensus::Consensus;
use super::message::Listing;
use super::transfer::Senders;
use super::{files, reconfig, voters};

/// A leader's snapshots on their way, and the entries that it has yet to propose.
pub(super) struct Leadership {
    pub term: u64,
    pub senders: Senders,
    directives: Vec<Directive>,
    /// The members are looked at when there is room in the log, so that no verdict grows stale.
    is_review_due: bool,
}

impl Leadership {
    pub fn new(term: u64, rng: Rng) -> Self {
        Leadership {
            term,
            senders: Senders::new(rng),
            directives: Vec::new(),
            is_review_due: false,
        }
    }

    pub fn tick(
        &mut self,
        compares_digests: bool,
        me: MemberId,
        consensus: &Consensus,
        state: &State,
    ) {
        // The newest apply rules that every member knows, if all are there to say.
        let mut others = state.membership().members.iter().filter(|member| member.id != me);
        let rules = others.try_fold(RULES_VERSION, |common, other| {
            Some(common.min(consensus.peers.hello_of(other.id)?.rules_version))
        });
        let due = [
            rules.filter(|&version| version > state.rules_version()).map(Directive::RaiseRules),
            compares_digests.then_some(Directive::CompareDigests),
        ];
        for directive in due.into_iter().flatten() {
            self.directives.extend(Some(directive).filter(|it| !self.directives.contains(it)));
        }
        self.is_review_due = true;
    }

    /// Proposes the entries that concern the members and no client. `own` gives this member's id
    /// and listing.
    pub fn propose(
        &mut self,
        own: impl FnOnce() -> (MemberId, Listing),
        founding: &Founding,
        consensus: &mut Consensus,
        state: &State,
        wall_ms: i64,
    ) {
        if consensus.must_leave_joint(state.membership()) {
            self.directives.push(Directive::LeaveJoint);
        } else if std::mem::take(&mut self.is_review_due)
            && consensus.may_change_voters(state.membership())
        {
            self.directives.extend(review(own(), founding, consensus, state));
        }
        for directive in self.directives.drain(..) {
            consensus.propose(directive, Bytes::new(), wall_ms);
        }
    }
}

/// Follows the files, or else gives their votes to the participants that have caught up.
fn review(
    (me, own): (MemberId, Listing),
    founding: &Founding,
    consensus: &Consensus,
    state: &State,
) -> Option<Directive> {
    let (current, peers, is_synced) =
        (state.membership(), &consensus.peers, |id| consensus.is_synced(id));
    let others = peers.joined().filter_map(|id| Some((id, &peers.hello_of(id)?.listing)));
    let listings = Vec::from_iter(others.chain([(me, &own)]));
    let agreed = || files::agreed(&listings, current, state.is_reconfigured(founding), is_synced);
    let Some(members) = own.edited_at.and_then(|_| agreed()) else {
        let voters = voters::choose(&current.members, current, is_synced);
        return (voters != current.voters).then_some(Directive::SetVoters(voters));
    };
    let lines = Vec::from_iter(members.iter().map(ToString::to_string)).join(", ");
    tracing::info!("following the members' files, which now list {lines}");
    Some(Directive::FollowFiles { voters: voters::choose(&members, current, is_synced), members })
}

/// Judges the reconfig request that ends `batch`.
pub fn judge_reconfig(
    batch: &[u8],
    min_voters: usize,
    consensus: &Consensus,
    state: &State,
) -> Directive {
    let verdict = match consensus.may_change_voters(state.membership()) {
        true => {
            reconfig::judge(batch, state.membership(), min_voters, |id| consensus.is_synced(id))
        }
        false => Err(ErrorCode::ReconfigInProgress),
    };
    verdict.unwrap_or_else(|refusal| Directive::Reconfig(Err(refusal.code())))
}
