//! Which servers are listed, and where. No other server gets data or is heard.

use std::collections::BTreeMap;

use ringkeeper_storage::State;
use ringkeeper_storage::membership::{Endpoint, Founding, Member, MemberId, participants};

use super::message::{Estate, Listing};
use crate::config::Config;

/// Merges the log, this member's file and the voters' files into whom to dial.
pub(super) struct AddressBook {
    me: MemberId,
    filed: Vec<Member>,
    /// See [`Listing::edited_at`].
    edited_at: Option<i64>,
    client_port: Option<u16>,
    /// The last listing of each peer. A member that was away may know none of the newer members,
    /// and so not the leader, from which it would otherwise learn of them.
    heard: BTreeMap<MemberId, Listing>,
    addresses: Vec<(MemberId, Endpoint)>,
}

impl AddressBook {
    pub fn new(config: &Config, edited_at: i64) -> Self {
        AddressBook {
            me: config.me(),
            filed: config.members().to_vec(),
            edited_at: (!config.has_reconfig()).then_some(edited_at),
            client_port: config.client_port,
            heard: BTreeMap::new(),
            addresses: Vec::new(),
        }
    }

    pub fn filed(&self) -> &[Member] {
        &self.filed
    }

    /// The participants in this member's file, but for itself.
    pub fn others(&self) -> Vec<MemberId> {
        participants(&self.filed).filter(|&id| id != self.me).collect()
    }

    /// The file has been rewritten.
    pub fn refile(&mut self, lines: Vec<Member>) {
        self.filed = lines;
    }

    /// The membership as this member's file should have it. It listens and dials as before, unless a
    /// reconfig has changed a line.
    pub fn lines_to_file(&self, state: &State, founding: &Founding) -> Vec<Member> {
        let line = |logged: &Member| {
            let is_original = founding.membership.member(logged.id) == Some(logged);
            let own = self.filed.iter().find(|it| it.id == logged.id);
            match own {
                Some(own) if is_original => {
                    Member { is_observer: logged.is_observer, ..own.clone() }
                }
                Some(own) if own.id == self.me && own.peer.is_wildcard() => {
                    let peer = Endpoint { port: logged.peer.port, ..own.peer.clone() };
                    Member { peer, ..logged.clone() }
                }
                _ => logged.clone(),
            }
        };
        state.membership().members.iter().map(line).collect()
    }

    pub fn own_listing(&self, state: &State) -> Listing {
        let membership = state.membership();
        Listing {
            version: membership.version,
            logged: membership.members.iter().chain(state.departing()).cloned().collect(),
            voters: membership.all_voters().collect(),
            filed: self.filed.clone(),
            edited_at: self.edited_at,
            client_port: self.client_port,
        }
    }

    pub fn hear(&mut self, from: MemberId, listing: Listing) {
        self.heard.insert(from, listing);
    }

    /// The plain client port that `member` last said it has.
    pub fn client_port_of(&self, member: MemberId) -> Option<u16> {
        if member == self.me { self.client_port } else { self.heard.get(&member)?.client_port }
    }

    /// Returns every other server that is listed, if that has changed.
    pub fn update(
        &mut self,
        state: &State,
        founding: Option<&Founding>,
        estate: Option<&Estate>,
    ) -> Option<Vec<(MemberId, Endpoint)>> {
        let own = self.own_listing(state);
        // Of equal versions this takes the last, which is the member's own.
        let newest = self.heard.values().chain([&own]).max_by_key(|listing| listing.version)?;
        let inherited = estate.iter().flat_map(|it| &it.configurations).flat_map(|it| &it.members);
        // A member's line for itself often names no address that others could dial.
        let by_voters = self.heard.iter().filter(|(from, _)| newest.voters.contains(from));
        let by_voters = by_voters
            .flat_map(|(from, listing)| listing.filed.iter().filter(move |line| line.id != *from));
        // This member's own file says how it reaches the others, unless reconfig has taken over.
        let reconfigured = newest.logged.iter().filter(|member| {
            self.edited_at.is_none()
                && founding.and_then(|it| it.membership.member(member.id)) != Some(member)
        });
        let lines = inherited.chain(by_voters).chain(&newest.logged).chain(&self.filed);
        let lines = lines.chain(reconfigured).filter(|line| line.id != self.me);
        let by_id = BTreeMap::from_iter(lines.map(|it| (it.id, it.peer.clone())));
        let addresses: Vec<_> = by_id.into_iter().collect();
        (addresses != self.addresses).then(|| {
            self.addresses.clone_from(&addresses);
            addresses
        })
    }
}
