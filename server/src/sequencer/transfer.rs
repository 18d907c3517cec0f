//! Streaming the state to a member whose entries are no longer in memory.
//!
//! The chunks come from a frozen copy of the state, not from a file, so purging never has to
//! wait for a transfer. Both ends work a chunk at a time, between their other duties.

use std::time::Duration;

use raft::SnapshotStatus;
use raft::eraftpb::{Message, MessageType};
use ringkeeper_storage::State;
use ringkeeper_storage::membership::MemberId;
use ringkeeper_storage::snapshot::{Decoder, Encoder};

use super::consensus::raft_id;
use super::peer_message::PeerMessage;
use super::{Effect, Job, Sequencer};
use crate::messages::Feed;
use crate::time::Moment;

/// Few, so that a heartbeat never queues behind much.
const CHUNKS_IN_FLIGHT: u64 = 4;
/// Long, because the receiver is silent while it flushes the whole snapshot.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Outgoing {
    id: u64,
    pub index: u64,
    /// `None` once every chunk has gone.
    encoder: Option<Encoder>,
    sent: u64,
    heard_at: Moment,
}

pub(super) struct Incoming {
    from: MemberId,
    term: u64,
    id: u64,
    stage: Stage,
}

enum Stage {
    Receiving(Box<Decoder>),
    Saving(Box<State>),
}

impl Incoming {
    pub fn is_awaiting_chunks_from(&self, member: MemberId) -> bool {
        self.from == member && matches!(self.stage, Stage::Receiving(_))
    }
}

impl Sequencer {
    pub(super) fn begin_transfer(&mut self, to: MemberId, now: Moment) {
        // A member ignores every chunk until it is admitted, and says so in a new hello.
        let is_admitted = self.hello_of(to).is_some_and(|hello| hello.votes_from.is_some());
        if !self.is_joined(to) || !is_admitted {
            return self.consensus.node.report_snapshot(raft_id(to), SnapshotStatus::Failure);
        }
        let (id, index) = (self.rng.u64(..), self.state.applied().index);
        let (Some(leadership), Some(progress)) =
            (&mut self.leadership, self.consensus.progress_mut(to))
        else {
            return;
        };
        tracing::info!("sending server {to} a snapshot of entry {index}");
        progress.become_snapshot(index);
        let encoder = Some(Encoder::new(&self.state));
        leadership.transfers.insert(to, Outgoing { id, index, encoder, sent: 0, heard_at: now });
        self.handle_progress(to, id, 0, now);
    }

    pub(super) fn handle_progress(
        &mut self,
        to: MemberId,
        transfer: u64,
        chunks: u64,
        now: Moment,
    ) {
        let Some(leadership) = &mut self.leadership else { return };
        let Some(outgoing) = leadership.transfers.get_mut(&to).filter(|it| it.id == transfer)
        else {
            return;
        };
        outgoing.heard_at = now;
        while outgoing.sent < chunks + CHUNKS_IN_FLIGHT {
            let Some(chunk) = outgoing.encoder.as_mut().and_then(Iterator::next) else {
                outgoing.encoder = None;
                return;
            };
            let (term, number) = (leadership.term, outgoing.sent);
            self.consensus.send(
                to,
                PeerMessage::SnapshotChunk { term, transfer, number, bytes: chunk.into() },
            );
            outgoing.sent += 1;
        }
    }

    /// With no `transfer` named, ends whichever is under way.
    pub(super) fn end_transfer(&mut self, to: MemberId, transfer: Option<u64>, succeeded: bool) {
        let Some(leadership) = &mut self.leadership else { return };
        if leadership.transfers.get(&to).is_some_and(|it| transfer.is_none_or(|id| id == it.id)) {
            leadership.transfers.remove(&to);
            let status = if succeeded { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
            self.consensus.node.report_snapshot(raft_id(to), status);
        }
    }

    pub(super) fn abandon_silent_transfers(&mut self, now: Moment) {
        let transfers = self.leadership.iter().flat_map(|leadership| &leadership.transfers);
        let silent = transfers.filter(|(_, outgoing)| now - outgoing.heard_at > SILENCE_LIMIT);
        for member in silent.map(|(member, _)| *member).collect::<Vec<_>>() {
            tracing::warn!("server {member} has stopped taking its snapshot; starting again");
            self.end_transfer(member, None, false);
        }
    }

    pub(super) fn handle_chunk(
        &mut self,
        from: MemberId,
        term: u64,
        transfer: u64,
        number: u64,
        chunk: &[u8],
    ) {
        let is_saving = matches!(self.incoming, Some(Incoming { stage: Stage::Saving(_), .. }));
        if number == 0 && !is_saving && term >= self.consensus.term() {
            self.incoming = Some(Incoming {
                from,
                term,
                id: transfer,
                stage: Stage::Receiving(Box::default()),
            });
        }
        let failure = PeerMessage::SnapshotEnd { transfer, succeeded: false };
        let incoming = self.incoming.as_mut().filter(|incoming| incoming.id == transfer);
        let Some(Incoming { stage, .. }) = incoming else {
            return self.consensus.send(from, failure);
        };
        let Stage::Receiving(decoder) = stage else { return };
        match decoder.push(chunk) {
            Ok(None) => self
                .consensus
                .send(from, PeerMessage::SnapshotProgress { transfer, chunks: number + 1 }),
            Ok(Some(state)) => {
                self.effects.push_back(Effect::Run(Job::SaveReceived(Encoder::new(&state).into())));
                *stage = Stage::Saving(state.into());
            }
            Err(error) => {
                tracing::warn!("the snapshot from server {from} is not usable: {error}");
                self.incoming = None;
                self.consensus.send(from, failure);
            }
        }
    }

    /// The received state is on disk, so `raft` may now be told of it. It may no longer want it.
    pub(super) fn install(&mut self, bytes: u64, now: Moment) {
        let Some(Incoming { from, term, id, stage: Stage::Saving(state) }) = self.incoming.take()
        else {
            return;
        };
        self.drain(now);
        self.consensus.step(self.snapshot_message(from, term, &state));
        self.follow_role(now);
        let wanted = self.consensus.drain();
        if wanted.has_restored {
            tracing::info!(
                "installed a snapshot of entry {} from server {from}",
                state.applied().index
            );
            self.state = *state;
            self.forwarding.clear();
            self.housekeeping.snapshot_begun(&self.consensus.log, self.state.applied().index);
            self.housekeeping.snapshot_bytes = bytes;
            self.membership_changed();
            self.feed.push_back(Feed::Replace {
                tree: self.state.tree().clone(),
                zxid: self.state.zxid(),
            });
        }
        self.act_on(wanted, now);
        self.consensus.send(from, PeerMessage::SnapshotEnd { transfer: id, succeeded: true });
    }

    fn snapshot_message(&self, from: MemberId, term: u64, state: &State) -> Message {
        let (from, to) = (raft_id(from), raft_id(self.me));
        let mut message =
            Message { msg_type: MessageType::MsgSnapshot, from, to, term, ..Default::default() };
        let metadata = message.mut_snapshot().mut_metadata();
        (metadata.index, metadata.term) = (state.applied().index, state.applied().term);
        // `raft` takes only a snapshot that lists this member. The real voters are adopted next.
        metadata.mut_conf_state().voters = vec![to];
        message
    }
}
