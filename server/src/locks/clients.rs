//! Where each session's client is, as the members have told each other.

use hashbrown::HashMap;
use ringkeeper_protocol::SessionId;
use ringkeeper_storage::State;
use ringkeeper_storage::membership::MemberId;

use crate::messages::Presence;

/// A member, and its last word about a session.
type Sighting = (MemberId, Presence);

/// The last connection of every session that is known to have had one.
#[derive(Default)]
pub struct Clients {
    sightings: HashMap<SessionId, Sighting>,
    /// What these last said may no longer be so.
    pub unreachable: Vec<MemberId>,
}

impl Clients {
    pub fn of(&self, session: SessionId) -> Option<Sighting> {
        self.sightings.get(&session).copied()
    }

    /// `None` if only a member that cannot be reached could tell.
    pub fn is_connected(&self, sighting: Option<Sighting>) -> Option<bool> {
        match sighting {
            Some((member, it)) if it.is_connected => {
                (!self.unreachable.contains(&member)).then_some(true)
            }
            _ => self.unreachable.is_empty().then_some(false),
        }
    }

    /// A connection can be heard of before its session is applied here, and its loss after the end.
    pub fn hear(&mut self, member: MemberId, presence: Presence, state: &State) {
        let Presence { session, generation, is_connected, .. } = presence;
        if self.of(session).is_some_and(|(_, known)| known.generation > generation) {
            return;
        }
        match is_connected || state.sessions().get(session).is_some() {
            true => self.sightings.insert(session, (member, presence)),
            false => self.sightings.remove(&session),
        };
    }

    pub fn forget(&mut self, session: SessionId) {
        self.sightings.remove(&session);
    }

    /// Takes the connections of `member` for lost, since it is about to list all that it has.
    pub fn reset(&mut self, member: MemberId, state: &State) {
        self.sightings.retain(|&session, (at, presence)| {
            presence.is_connected &= *at != member;
            presence.is_connected || state.sessions().get(session).is_some()
        });
    }

    /// In order of session.
    pub fn at(&self, member: MemberId) -> Vec<Presence> {
        let own = self.sightings.values().filter(|(at, _)| *at == member);
        let mut all = Vec::from_iter(own.map(|(_, presence)| *presence));
        all.sort_unstable_by_key(|presence| presence.session);
        all
    }
}
