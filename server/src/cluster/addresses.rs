//! Which servers are listed, and where. No other server gets data or is heard.

use std::collections::BTreeMap;

use ringkeeper_storage::State;
use ringkeeper_storage::command::Switches;
use ringkeeper_storage::membership::{Endpoint, Founding, Member, MemberId};

use super::message::Listing;
use crate::config::Config;

/// Merges the log, this member's file and the voters' files into whom to dial.
pub(super) struct AddressBook {
    me: MemberId,
    filed: Vec<Member>,
    follows_reconfig: bool,
    /// The last listing of each peer. A member that was away may know none of the newer members,
    /// and so not the leader, from which it would otherwise learn of them.
    heard: BTreeMap<MemberId, Listing>,
    addresses: Vec<(MemberId, Endpoint)>,
}

impl AddressBook {
    pub fn new(config: &Config) -> Self {
        AddressBook {
            me: config.me(),
            filed: config.ensemble.iter().flat_map(|ensemble| ensemble.members.clone()).collect(),
            follows_reconfig: config.clients.switches.has(Switches::RECONFIG),
            heard: BTreeMap::new(),
            addresses: Vec::new(),
        }
    }

    pub fn own_listing(&self, state: &State) -> Listing {
        let membership = state.membership();
        Listing {
            version: membership.version,
            logged: membership.members.iter().chain(state.departing()).cloned().collect(),
            voters: membership.all_voters().collect(),
            filed: self.filed.clone(),
        }
    }

    pub fn hear(&mut self, from: MemberId, listing: Listing) {
        self.heard.insert(from, listing);
    }

    /// Returns every other server that is listed, if that has changed.
    pub fn update(
        &mut self,
        state: &State,
        founding: Option<&Founding>,
    ) -> Option<Vec<(MemberId, Endpoint)>> {
        let own = self.own_listing(state);
        // Of equal versions this takes the last, which is the member's own.
        let newest = self.heard.values().chain([&own]).max_by_key(|listing| listing.version)?;
        // A member's line for itself often names no address that others could dial.
        let by_voters = self.heard.iter().filter(|(from, _)| newest.voters.contains(from));
        let by_voters = by_voters
            .flat_map(|(from, listing)| listing.filed.iter().filter(move |line| line.id != *from));
        // This member's own file says how it reaches the others, unless reconfig has taken over.
        let reconfigured = newest.logged.iter().filter(|member| {
            self.follows_reconfig
                && founding.and_then(|it| it.membership.member(member.id)) != Some(member)
        });
        let lines = by_voters.chain(&newest.logged).chain(&self.filed).chain(reconfigured);
        let by_id: BTreeMap<_, _> =
            lines.filter(|line| line.id != self.me).map(|it| (it.id, it.peer.clone())).collect();
        let addresses: Vec<_> = by_id.into_iter().collect();
        (addresses != self.addresses).then(|| {
            self.addresses.clone_from(&addresses);
            addresses
        })
    }
}
