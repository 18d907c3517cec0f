//! Following the sequencer: for each transaction, the replica, then events, then the reply, then
//! the reads that waited behind it.

use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::wire::LENGTH_PREFIX;
use ringkeeper_protocol::{EventType, OpCode, SessionId, WatchEvent, Zxid, path};
use ringkeeper_storage::changes::{Change, ChangeList};
use ringkeeper_storage::command::ConnectionId;
use ringkeeper_storage::tree::Node;

use super::connection::{Connection, Phase};
use super::{Common, Shard, find};
use crate::messages::{Feed, Mode, Service};
use crate::time::Moment;

/// A list is followed in steps of about this many events, since one change may have thousands.
const EVENTS_PER_STEP: usize = 4096;

/// Where to go on with a list that has been followed in part.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    changes: usize,
    reply_bytes: usize,
    zxid: Zxid,
}

impl Shard {
    /// Says whether it has finished with `feed`. If not, the next call must bring the same one,
    /// and any other call before that must follow [`Self::set_behind`].
    #[must_use]
    pub fn handle_feed(&mut self, feed: &Feed, now: Moment) -> bool {
        match feed {
            Feed::Changes(list) => {
                self.follow(list, now);
                if self.cursor.is_some() {
                    return false;
                }
            }
            Feed::Service(service) => self.change_service(*service, now),
            Feed::Replace { tree, zxid } => {
                // The changes between the two trees are unknown, so no watch or reply can be right.
                self.close_all("it has caught up from a snapshot", now, |phase| {
                    matches!(phase, Phase::Open(_) | Phase::Connecting { .. })
                });
                (self.common.tree, self.common.zxid) = (tree.clone(), *zxid);
                self.common.outbox.forget_unanswered();
            }
        }
        self.readmit(now);
        self.enforce_budget(now);
        true
    }

    /// While a shard is behind the feed it takes only pings and handshakes, since a read could
    /// miss a write that another core has acknowledged.
    #[inline]
    pub fn set_behind(&mut self, is_behind: bool, now: Moment) {
        if std::mem::replace(&mut self.common.is_behind, is_behind) && !is_behind {
            let connections = self.connections.iter().map(|(_, connection)| connection);
            let waiting = connections.filter(|one| one.is_paused() && one.has_room());
            let waiting: Vec<_> = waiting.map(|connection| connection.id).collect();
            waiting.into_iter().for_each(|id| self.resume(id, now));
        }
    }

    fn follow(&mut self, list: &ChangeList, now: Moment) {
        let own = list.origin.filter(|origin| origin.shard == self.common.outbox.origin().shard);
        let mut finished_zxid = self.common.zxid;
        let start = Cursor { changes: 0, reply_bytes: 0, zxid: finished_zxid };
        let start = self.cursor.take().unwrap_or(start);
        self.common.zxid = start.zxid;
        let mut replies = &list.replies[start.reply_bytes..];
        let (mut answered, mut events) = (std::mem::take(&mut self.answered), 0);
        for (position, change) in list.changes.iter().enumerate().skip(start.changes) {
            if events >= EVENTS_PER_STEP {
                let reply_bytes = list.replies.len() - replies.len();
                self.cursor =
                    Some(Cursor { changes: position, reply_bytes, zxid: self.common.zxid });
                // A ping's reply must not name a transaction whose events are yet to be queued.
                (self.common.zxid, self.answered) = (finished_zxid, answered);
                return;
            }
            match change {
                Change::Begin(zxid) => {
                    finished_zxid = std::mem::replace(&mut self.common.zxid, *zxid)
                }
                Change::Updated(node) => drop(self.common.tree.put(node.clone())),
                Change::DataSet(node) => {
                    self.common.tree.put(node.clone());
                    events += self.notify(node, EventType::NodeDataChanged, now);
                }
                Change::Created(node) => {
                    self.common.tree.put(node.clone());
                    events += self.notify_with_parent(node, EventType::NodeCreated, now);
                }
                Change::Deleted(node) => {
                    self.common.tree.remove(&node.path);
                    events += self.notify_with_parent(node, EventType::NodeDeleted, now);
                }
                Change::SessionEnded(session) => {
                    self.disconnect_session(*session, "its session has expired", now);
                }
                Change::SessionMoved(session) => {
                    let why = "its session was resumed on another connection";
                    self.disconnect_session(*session, why, now);
                }
                _ if own.is_none() => {}
                Change::Reply { connection, length } => {
                    let reply = replies.split_off(..*length as usize).unwrap_or_default();
                    self.on_connection(*connection, &mut answered, |common, connection| {
                        common.deliver(connection, reply, now);
                    });
                }
                Change::Attached { connection, session, generation } => {
                    self.on_connection(*connection, &mut answered, |common, connection| {
                        common.attach(connection, *session, *generation, now);
                    });
                    self.schedule_first_check(*connection);
                }
                Change::Refused { connection, why } => {
                    self.on_connection(*connection, &mut answered, |common, connection| {
                        common.turn_away(connection, *why, now);
                    });
                }
            }
        }
        if let Some(origin) = own.filter(|_| !list.has_gap) {
            self.common.outbox.answered(origin.number);
        }
        answered.into_iter().for_each(|id| self.resume(id, now));
    }

    /// Notes in `paused` a connection whose input may now be taken further.
    #[inline]
    fn on_connection(
        &mut self,
        id: ConnectionId,
        paused: &mut Vec<ConnectionId>,
        act: impl FnOnce(&mut Common, &mut Connection),
    ) {
        let Some(connection) = find(&mut self.connections, id) else { return };
        act(&mut self.common, connection);
        self.common.settle(connection);
        if connection.is_paused() && paused.last() != Some(&id) {
            paused.push(id);
        }
    }

    fn resume(&mut self, id: ConnectionId, now: Moment) {
        if let Some(connection) = find(&mut self.connections, id).filter(|one| one.is_paused()) {
            self.common.take_input(connection, &[], now);
            self.common.touch(connection, now);
            self.common.settle(connection);
        }
    }

    fn readmit(&mut self, now: Moment) {
        while self.common.outbox.admits()
            && let Some(id) = self.common.awaiting_admission.pop_front()
        {
            find(&mut self.connections, id)
                .into_iter()
                .for_each(|one| one.queued.for_admission = false);
            self.resume(id, now);
        }
    }

    fn notify_with_parent(&mut self, node: &Node, event: EventType, now: Moment) -> usize {
        if self.common.watches.is_empty() {
            return 0;
        }
        let events = self.notify(node, event, now);
        let parent = path::parent(&node.path).and_then(|parent| self.common.tree.get(parent));
        let Some(parent) = parent.cloned() else { return events };
        events + self.notify(&parent, EventType::NodeChildrenChanged, now)
    }

    /// Returns how many watchers were due the event. One who may not read the node hears nothing,
    /// though a one-shot watch is used up.
    #[inline]
    fn notify(&mut self, node: &Node, kind: EventType, now: Moment) -> usize {
        if self.common.watches.is_empty() {
            return 0;
        }
        let (mut due, mut frame) = (Vec::new(), Vec::new());
        self.common.watches.fire(&node.path, kind, &mut due);
        if !due.is_empty() {
            WatchEvent { kind, path: node.path.as_str().into() }
                .encode_frame(self.common.zxid, &mut frame);
        }
        for &id in &due {
            if let Some(connection) = find(&mut self.connections, id)
                && connection.session().is_some()
                && self.common.allows(&node.acl, &connection.identity, perms::READ)
            {
                connection.output.bytes().extend_from_slice(&frame);
                self.common.count_sent(connection);
                self.common.settle(connection);
                self.enforce_budget(now);
            }
        }
        due.len()
    }

    fn disconnect_session(&mut self, session: SessionId, why: &str, now: Moment) {
        let id = self.common.by_session.get(&session);
        if let Some(connection) = id.and_then(|id| find(&mut self.connections, *id)) {
            match connection.session().is_some_and(|session| session.is_ending) {
                true => tracing::debug!("{connection} has closed its session"),
                false => tracing::info!("closing the connection from {connection}: {why}"),
            }
            self.common.cut_off(connection, now);
        }
    }

    /// Sessions of the cluster's outlast a change of mode: only their own timeouts end them.
    fn change_service(&mut self, service: Service, now: Moment) {
        let before = std::mem::replace(&mut self.common.service, service);
        while !service.is_settling
            && let Some(id) = self.common.held.pop()
        {
            self.on_connection(id, &mut Vec::new(), |_, connection| connection.is_held = false);
        }
        if before.mode != service.mode {
            self.close_all("it has lost or regained its quorum", now, |phase| match phase {
                Phase::Connecting { .. } => service.mode != Mode::Up,
                Phase::Open(session) => session.generation.is_none(),
                _ => false,
            });
        }
    }

    fn close_all(&mut self, why: &str, now: Moment, is_affected: impl Fn(&Phase) -> bool) {
        let mut count = 0;
        for (_, connection) in
            self.connections.iter_mut().filter(|(_, one)| is_affected(&one.phase))
        {
            self.common.close(connection, now);
            count += 1;
        }
        if count != 0 {
            tracing::info!("this member is closing {count} of its connections, because {why}");
        }
    }
}

impl Common {
    #[inline]
    fn deliver(&mut self, connection: &mut Connection, reply: &[u8], now: Moment) {
        if let Some(write) = connection.take_pending(0) {
            connection.output.bytes().extend_from_slice(reply);
            connection.reply_bytes = reply.len().saturating_sub(LENGTH_PREFIX);
            if connection.is_reply_too_large() {
                connection.warn_of_large_reply(format_args!("a write"));
            }
            self.timings.writes.record_time(now - write.received_at);
            // Operators shut removed members down as soon as they are answered, which would cost
            // the quorum while those still count. An ensemble's next `Service` tells if they do.
            if write.opcode == OpCode::Reconfig.code()
                && self.service != Service::STANDALONE
                && !std::mem::replace(&mut connection.is_held, true)
            {
                self.held.push(connection.id);
            }
            self.count_reply(connection, &write, now);
            self.answer_waiting(connection, now);
        }
    }
}
