//! Keeping the [`Board`] up to date, and telling the other members which clients are connected here.

use ringkeeper_storage::State;
use ringkeeper_storage::changes::{Change, ChangeList};
use ringkeeper_storage::membership::{Member, MemberId};

use crate::cluster::Cluster;
use crate::cluster::message::PeerMessage;
use crate::locks::{Board, Seat};
use crate::messages::Presence;
use crate::time::Moment;

/// The board's only writer.
pub(super) struct Registrar {
    board: Board,
    me: MemberId,
    /// The members that have had the whole list on their present link.
    informed: Vec<MemberId>,
    /// What those have yet to hear.
    news: Vec<Presence>,
}

impl Registrar {
    pub fn new(board: Board, me: MemberId, state: &State, now: Moment) -> Self {
        board.notes().holds.load(state.tree(), now);
        Registrar { board, me, informed: Vec::new(), news: Vec::new() }
    }

    pub fn note_installed(&mut self, state: &State, now: Moment) {
        let mut notes = self.board.notes();
        notes.holds.load(state.tree(), now);
        // A snapshot closes this member's connections, and may hide the end of any session.
        notes.clients.reset(self.me, state);
    }

    pub fn note_applied(&mut self, list: &ChangeList, now: Moment) {
        let mut notes = self.board.notes();
        notes.holds.follow(list, now);
        for change in list.changes.iter().filter(|_| list.touches_sessions) {
            if let Change::SessionEnded(session) = change {
                notes.clients.forget(*session);
            }
        }
    }

    pub fn note_own(&mut self, presence: Presence, state: &State) {
        self.board.notes().clients.hear(self.me, presence, state);
        self.news.extend((!self.informed.is_empty()).then_some(presence));
    }

    pub fn hear(&mut self, from: MemberId, is_all: bool, clients: Vec<Presence>, state: &State) {
        let mut notes = self.board.notes();
        if is_all {
            notes.clients.reset(from, state);
        }
        clients.into_iter().for_each(|presence| notes.clients.hear(from, presence, state));
    }

    pub fn link_changed(&mut self, member: MemberId) {
        self.informed.retain(|&other| other != member);
    }

    pub fn tick(&mut self, cluster: &mut Cluster, state: &State) {
        let (mut notes, joined) = (self.board.notes(), Vec::from_iter(cluster.joined()));
        for &member in &joined {
            let is_all = !self.informed.contains(&member);
            if is_all || !self.news.is_empty() {
                let clients = if is_all { notes.clients.at(self.me) } else { self.news.clone() };
                cluster.consensus.send(member, PeerMessage::Clients { is_all, clients });
            }
        }
        let others = state.membership().members.iter().map(|it| it.id).filter(|&id| id != self.me);
        notes.clients.unreachable = others.filter(|id| !joined.contains(id)).collect();
        let seat = |line: &Member| Seat {
            line: line.clone(),
            client_port: cluster.client_port_of(line.id),
            votes: state.membership().votes(line.id),
            is_me: line.id == self.me,
        };
        notes.members = state.membership().members.iter().map(seat).collect();
        (self.informed, self.news) = (joined, Vec::new());
    }
}
