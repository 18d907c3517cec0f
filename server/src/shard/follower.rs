//! Following the sequencer: for each transaction, the replica, then events, then the reply, then
//! the reads that waited behind it.

use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::virtual_child::{self, GRANTED};
use ringkeeper_protocol::{EventType, SessionId, WatchEvent, Zxid, path};
use ringkeeper_storage::changes::{Change, ChangeList};
use ringkeeper_storage::command::ConnectionId;
use ringkeeper_storage::tree::{Node, WARMED};

use super::connection::{Connection, Connections, Phase};
use super::dispatcher::Dispatcher;
use super::sessions;
use super::timers::Timers;
use super::watches::DATA;
use crate::messages::{Feed, Mode, Service, ToSequencer};
use crate::report::shards::Count;
use crate::time::Moment;

/// A list is followed in steps of about this many changes and events. It may have thousands of
/// changes, and each may have thousands of events.
const EVENTS_PER_STEP: usize = 4096;
/// For fewer watchers, copies of an event cost less than sharing it.
const MANY_WATCHERS: usize = 4;

/// Where to go on with a list that has been followed in part.
#[derive(Default)]
pub(super) struct Cursor {
    changes: usize,
    reply_bytes: usize,
    /// The transaction under way.
    zxid: Option<Zxid>,
    /// Paused connections that the list has answered, whose input may then be taken further.
    answered: Vec<ConnectionId>,
}

/// The parts of a shard that the feed changes, for one step.
pub(super) struct Follower<'a> {
    pub connections: &'a mut Connections,
    pub dispatcher: &'a mut Dispatcher,
    pub timers: &'a mut Timers,
    pub now: Moment,
}

impl Follower<'_> {
    /// Returns whether it has finished with `feed`.
    pub fn follow(&mut self, feed: &Feed, cursor: &mut Cursor) -> bool {
        match feed {
            Feed::Changes(list) if !self.follow_changes(list, cursor) => return false,
            Feed::Changes(_) | Feed::Moved(_) => {}
            Feed::Service(service) => self.change_service(*service),
            Feed::Replace { tree, zxid } => {
                // The changes between the two trees are unknown, so no watch or reply can be right.
                self.close_all("it has caught up from a snapshot", |phase| {
                    matches!(phase, Phase::Open(_) | Phase::Connecting { .. })
                });
                self.dispatcher.replica.replace(tree.clone(), *zxid);
                self.dispatcher.outbox.forget_unanswered();
            }
        }
        while self.dispatcher.outbox.admits()
            && let Some(id) = self.dispatcher.scheduler.next_to_admit(self.connections)
        {
            self.resume(id);
        }
        self.dispatcher.enforce_budget(self.connections, self.now);
        true
    }

    fn follow_changes(&mut self, list: &ChangeList, cursor: &mut Cursor) -> bool {
        let (replica, now) = (&mut self.dispatcher.replica, self.now);
        let own = list.origin.filter(|it| it.shard == self.dispatcher.outbox.origin().shard);
        let (mut finished_zxid, mut events) = (replica.zxid, 0);
        replica.zxid = cursor.zxid.take().unwrap_or(finished_zxid);
        for change in &list.changes[cursor.changes..] {
            let replica = &mut self.dispatcher.replica;
            if events >= EVENTS_PER_STEP {
                // A ping's reply must not name a transaction whose events are yet to be queued.
                cursor.zxid = Some(std::mem::replace(&mut replica.zxid, finished_zxid));
                return false;
            }
            if cursor.changes.is_multiple_of(WARMED)
                && let Some(next) = list.changes[cursor.changes..].get(..WARMED)
            {
                replica.tree().warm(next.iter().filter_map(Change::node).map(|node| node.path()));
            }
            (cursor.changes, events) = (cursor.changes + 1, events + 1);
            if let Some((node, event)) = replica.follow(change) {
                events += self.notify_with_parent(node, event);
            }
            match *change {
                Change::Begin(zxid) => {
                    finished_zxid = std::mem::replace(&mut self.dispatcher.replica.zxid, zxid)
                }
                Change::Created(ref node) => self.dispatcher.replica.grants.note_created(node),
                Change::Deleted(ref node) if self.dispatcher.replica.grants.note_deleted(node) => {
                    self.notify_granted(node, EventType::NodeDeleted);
                }
                Change::SessionRevoked(session) => {
                    self.disconnect(session, "the super user has revoked its session")
                }
                Change::SessionEnded(session) => {
                    self.disconnect(session, "its session has expired")
                }
                Change::SessionMoved(session) => {
                    self.disconnect(session, "its session was resumed on another connection")
                }
                _ if own.is_none() => {}
                Change::Reply { connection, length } => {
                    let reply = &list.replies[cursor.reply_bytes..][..length as usize];
                    cursor.reply_bytes += reply.len();
                    self.answer(connection, cursor, |parts, it| parts.deliver(it, reply, now));
                }
                Change::Attached { connection, session, generation } => {
                    self.answer(connection, cursor, |parts, it| {
                        parts.sessions.attach(it, session, generation, now);
                        parts.scheduler.note_active(it, now);
                        let presence = it.session().and_then(|session| it.presence(session));
                        parts.outbox.tell(presence.map(ToSequencer::Presence));
                    });
                    let session = self.connections.get(connection).and_then(|it| it.session());
                    session.inspect(|it| {
                        self.timers.sweep_by(self.dispatcher.sessions.cut_off_at(it))
                    });
                }
                Change::Refused { connection, why } => {
                    self.answer(connection, cursor, |parts, it| {
                        sessions::turn_away(it, why, parts.replica.zxid, now)
                    })
                }
                _ => {}
            }
        }
        if let Some(origin) = own.filter(|_| !list.has_gap) {
            self.dispatcher.outbox.answered(origin.number);
        }
        std::mem::take(cursor).answered.into_iter().for_each(|id| self.resume(id));
        true
    }

    #[inline]
    fn answer(
        &mut self,
        id: ConnectionId,
        cursor: &mut Cursor,
        act: impl FnOnce(&mut Dispatcher, &mut Connection),
    ) {
        let Some(connection) = self.connections.get(id) else {
            return self.dispatcher.counters.counts.add(Count::RepliesToNobody, 1);
        };
        act(self.dispatcher, connection);
        self.dispatcher.follow_up(connection);
        if connection.is_paused() && cursor.answered.last() != Some(&id) {
            cursor.answered.push(id);
        }
    }

    fn resume(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.get(id).filter(|one| one.is_paused()) {
            self.dispatcher.receive(connection, &[], self.now);
        }
    }

    fn notify_with_parent(&mut self, node: &Node, event: EventType) -> usize {
        let events = self.notify(node, event);
        let parent = path::parent(node.path()).filter(|_| event != EventType::NodeDataChanged);
        let parent = parent.and_then(|parent| self.dispatcher.replica.tree().get(parent)).cloned();
        events + parent.map_or(0, |parent| self.notify(&parent, EventType::NodeChildrenChanged))
    }

    /// Returns how many watchers were due the event. One who may not read the node hears nothing,
    /// though a one-shot watch is used up.
    fn notify(&mut self, node: &Node, kind: EventType) -> usize {
        let (mut due, mut frame) = (Vec::new(), Vec::new());
        self.dispatcher.replica.watches.fire(node.path(), kind, &mut due);
        if !due.is_empty() {
            let event = WatchEvent { kind, path: node.path().into() };
            event.encode_frame(self.dispatcher.replica.zxid, &mut frame);
            // The codes of these four events run from 1.
            self.dispatcher.counters.watches_fired[kind.code() as usize - 1]
                .record(due.len() as u64);
        }
        let mut shared = None;
        for &id in &due {
            if let Some(connection) = self.connections.get(id)
                && connection.session().is_some()
                && self.dispatcher.replica.allows(node.acl(), &connection.identity, perms::READ)
            {
                if due.len() >= MANY_WATCHERS && connection.output.should_share_events() {
                    let events = &mut self.dispatcher.scheduler.events;
                    connection.output.put_events(shared.get_or_insert_with(|| events.add(&frame)));
                } else {
                    connection.output.bytes().extend_from_slice(&frame);
                }
                connection.count_sent();
                self.dispatcher.counters.counts.add(Count::EventBytes, frame.len());
                self.dispatcher.follow_up(connection);
                // No dropping of clients would free what this still holds.
                if shared.is_none() {
                    self.dispatcher.enforce_budget(self.connections, self.now);
                }
            }
        }
        if shared.take().is_some() {
            self.dispatcher.enforce_budget(self.connections, self.now);
        }
        due.len()
    }

    /// Tells the waiters whose turn has come, and returns whether there were any.
    pub fn grant(&mut self) -> bool {
        let due = self.dispatcher.replica.take_due();
        let has_any = !due.is_empty();
        for place in due {
            let node = self.dispatcher.replica.tree().get(&place.path).cloned();
            let node = node.expect("a node leaves its line when it is deleted");
            if !self.notify_granted(&node, EventType::NodeCreated) {
                self.dispatcher.replica.await_turn(place);
            }
        }
        has_any
    }

    /// Fires the watches on `granted`, which no persistent one sees. Returns false if a grant must
    /// wait until its connection's lease is renewed, or runs out.
    fn notify_granted(&mut self, node: &Node, kind: EventType) -> bool {
        let (path, mut has_told_all) = (virtual_child::path(node.path(), GRANTED), true);
        for id in self.dispatcher.replica.watches.of_data(&path) {
            let Dispatcher { replica, sessions, .. } = self.dispatcher;
            let Some(connection) = self.connections.get(id) else { continue };
            if kind == EventType::NodeCreated && !sessions.may_grant(connection, self.now) {
                has_told_all = false;
                continue;
            }
            replica.watches.remove(id, &path, DATA);
            if replica.allows(node.acl(), &connection.identity, perms::READ) {
                connection.notify(kind, &path, replica.zxid);
                self.dispatcher.follow_up(connection);
            }
        }
        has_told_all
    }

    fn disconnect(&mut self, session: SessionId, why: &str) {
        let id = self.dispatcher.sessions.connection_of(session);
        if let Some(connection) = id.and_then(|id| self.connections.get(id)) {
            match connection.session().is_some_and(|session| session.is_ending) {
                true => tracing::debug!("{connection} has closed its session"),
                false => tracing::info!("closing the connection from {connection}: {why}"),
            }
            connection.cut_off(self.now);
            self.dispatcher.follow_up(connection);
        }
    }

    /// Sessions of the cluster's outlast a change of mode: only their own timeouts end them.
    fn change_service(&mut self, service: Service) {
        let before = self.dispatcher.sessions.service();
        self.dispatcher.sessions.set_service(service);
        if !service.is_joint {
            self.dispatcher.scheduler.release_held(self.connections);
        }
        if before.mode != service.mode {
            self.close_all("it has lost or regained its quorum", |phase| match phase {
                Phase::Connecting { .. } => service.mode != Mode::Up,
                Phase::Open(session) => session.generation.is_none(),
                _ => false,
            });
        }
    }

    fn close_all(&mut self, why: &str, is_affected: impl Fn(&Phase) -> bool) {
        let mut count = 0;
        for connection in self.connections.iter().filter(|one| is_affected(&one.phase)) {
            connection.close(self.now);
            self.dispatcher.follow_up(connection);
            count += 1;
        }
        if count != 0 {
            tracing::info!("this member is closing {count} of its connections, because {why}");
        }
    }
}
