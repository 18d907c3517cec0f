//! Streaming the state to a member whose entries are no longer in memory.
//!
//! The chunks come from a frozen copy of the state, not from a file, so purging never has to
//! wait for a transfer. Both ends work a chunk at a time, between their other duties.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use ringkeeper_storage::State;
use ringkeeper_storage::membership::MemberId;
use ringkeeper_storage::snapshot::{Decoder, Encoder};

use super::consensus::Consensus;
use super::message::PeerMessage;
use crate::time::Moment;

/// Few, so that a heartbeat never queues behind much.
const CHUNKS_IN_FLIGHT: u64 = 4;
/// Long, because the receiver is silent while it flushes the whole snapshot.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// The snapshots that this leader is sending, by receiver.
pub(super) struct Senders(BTreeMap<MemberId, Outgoing>, Rng);

/// One snapshot on its way.
struct Outgoing {
    id: u64,
    index: u64,
    /// `None` once every chunk has gone.
    encoder: Option<Encoder>,
    sent: u64,
    heard_at: Moment,
}

impl Outgoing {
    /// The receiver has taken `chunks` so far.
    fn send_more(&mut self, to: MemberId, chunks: u64, consensus: &mut Consensus) {
        while self.sent < chunks.saturating_add(CHUNKS_IN_FLIGHT) {
            let Some(chunk) = self.encoder.as_mut().and_then(Iterator::next) else {
                return self.encoder = None;
            };
            let (term, transfer, number, bytes) =
                (consensus.term(), self.id, self.sent, chunk.into());
            consensus.send(to, PeerMessage::SnapshotChunk { term, transfer, number, bytes });
            self.sent += 1;
        }
    }
}

impl Senders {
    pub fn new(rng: Rng) -> Self {
        Senders(BTreeMap::new(), rng)
    }

    pub fn begin(&mut self, to: MemberId, state: &State, consensus: &mut Consensus, now: Moment) {
        let (index, encoder) = (state.applied().index, Some(Encoder::new(state)));
        tracing::info!("sending server {to} a snapshot of entry {index}");
        consensus.begin_snapshot(to, index);
        let outgoing = Outgoing { id: self.1.u64(..), index, encoder, sent: 0, heard_at: now };
        self.0.entry(to).insert_entry(outgoing).get_mut().send_more(to, 0, consensus);
    }

    /// Takes a receiver's word on how far it has come.
    pub fn hear(
        &mut self,
        to: MemberId,
        news: PeerMessage,
        consensus: &mut Consensus,
        now: Moment,
    ) {
        match (news, self.0.get_mut(&to)) {
            (PeerMessage::SnapshotProgress { transfer, chunks }, Some(it)) if it.id == transfer => {
                it.heard_at = now;
                it.send_more(to, chunks, consensus);
            }
            (PeerMessage::SnapshotEnd { transfer, succeeded }, Some(it)) if it.id == transfer => {
                self.end(to, succeeded, consensus)
            }
            _ => {}
        }
    }

    pub fn end(&mut self, to: MemberId, succeeded: bool, consensus: &mut Consensus) {
        self.0.remove(&to).into_iter().for_each(|_| consensus.end_snapshot(to, succeeded));
    }

    pub fn abandon_silent(&mut self, consensus: &mut Consensus, now: Moment) {
        for (member, _) in self.0.extract_if(.., |_, it| now - it.heard_at > SILENCE_LIMIT) {
            tracing::warn!("server {member} has stopped taking its snapshot; starting again");
            consensus.end_snapshot(member, false);
        }
    }

    /// The entries after which the receivers will go on.
    pub fn indexes(&self) -> impl Iterator<Item = u64> {
        self.0.values().map(|outgoing| outgoing.index)
    }
}

/// The snapshot that this member is getting, if any.
#[derive(Default)]
pub(super) struct Receiver(Option<(Transfer, Stage)>);

/// Which leader's snapshot a chunk belongs to.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub from: MemberId,
    pub term: u64,
    pub id: u64,
}

/// How far a received snapshot has come.
enum Stage {
    Receiving(Box<Decoder>),
    Saving(Box<State>),
}

impl Receiver {
    pub fn link_lost(&mut self, member: MemberId) {
        self.0.take_if(|(it, stage)| it.from == member && matches!(stage, Stage::Receiving(_)));
    }

    /// After the last chunk, returns the state to save.
    pub fn take_chunk(
        &mut self,
        transfer: Transfer,
        number: u64,
        chunk: &[u8],
        consensus: &mut Consensus,
    ) -> Option<Encoder> {
        let Transfer { from, term, id } = transfer;
        let is_saving = matches!(self.0, Some((_, Stage::Saving(_))));
        if number == 0 && !is_saving && term >= consensus.term() {
            self.0 = Some((transfer, Stage::Receiving(Box::default())));
        }
        let mut answer = PeerMessage::SnapshotEnd { transfer: id, succeeded: false };
        if let Some((_, stage)) = self.0.as_mut().filter(|(current, _)| current.id == id) {
            let Stage::Receiving(decoder) = stage else { return None };
            match decoder.push(chunk) {
                Ok(None) => {
                    answer = PeerMessage::SnapshotProgress { transfer: id, chunks: number + 1 }
                }
                Ok(Some(state)) => {
                    let encoder = Encoder::new(&state);
                    *stage = Stage::Saving(state.into());
                    return Some(encoder);
                }
                Err(error) => {
                    tracing::warn!("the snapshot from server {from} is not usable: {error}");
                    self.0 = None;
                }
            }
        }
        consensus.send(from, answer);
        None
    }

    /// Returns what to save of a state that this member has had all along.
    pub fn take_own(&mut self, me: MemberId, state: State) -> Encoder {
        let encoder = Encoder::new(&state);
        self.0 = Some((Transfer { from: me, term: 0, id: 0 }, Stage::Saving(state.into())));
        encoder
    }

    pub fn take_saved(&mut self) -> (Transfer, State) {
        match self.0.take() {
            Some((transfer, Stage::Saving(state))) => (transfer, *state),
            _ => unreachable!("a snapshot that is being saved stays until that is done"),
        }
    }
}
