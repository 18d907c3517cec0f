//! Applying a log entry: the same code for live commits, replay and catching up.

use std::cmp::Ordering;

use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::{
    ErrorCode, OpCode, Put, Reader, ReplyHeader, Request, RequestHeader, SessionId, Stat, Write,
    Zxid, path, virtual_child,
};

use super::State;
use super::epochs::LOST_EPOCHS_MARGIN;
use super::requester::Requester;
use super::transaction::Transaction;
use crate::archive::{self, Malformed};
use crate::changes::{AuditedRequest, Change, ChangeList, Refusal};
use crate::command::{
    ArchivedBatch, ArchivedSubmission, Caller, Directive, Entry, Handshake, LIMITING_RULES_VERSION,
    LoneVoter, Origin, ProcessId, RULES_VERSION, Reap, Stamp, Switches,
};
use crate::format1;
use crate::membership::{MemberId, Membership, lines};
use crate::tree::WARMED;

/// The log itself is wrong. Nothing that a client sends leads here.
#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(
        "the log needs version {0} of the apply rules, and this build knows only up to \
         {RULES_VERSION}; upgrade Ringkeeper"
    )]
    NewerRules(u32),
}

impl State {
    /// Applies the next entry. Replies are kept only for a batch that came from `process`.
    pub fn apply(
        &mut self,
        entry: &Entry,
        process: Option<ProcessId>,
    ) -> Result<ChangeList, ApplyError> {
        self.apply_for(entry, Audience::Shards(process))
    }

    /// Applies the next entry with nobody to tell, and returns how many zxids it took.
    pub fn replay(&mut self, entry: &Entry) -> Result<u64, ApplyError> {
        self.apply_for(entry, Audience::Nobody).map(|list| list.transactions())
    }

    fn apply_for(&mut self, entry: &Entry, audience: Audience) -> Result<ChangeList, ApplyError> {
        assert_eq!(entry.index, self.applied.index + 1, "entries are applied in order");
        let mut list = ChangeList::default();
        if self.applied.index != 0 && entry.term != self.applied.term {
            self.raise_epoch(1, &mut list);
        }
        self.past.terms.follow(self.applied, entry);
        self.applied = entry.position();
        if entry.stamp.is_empty() {
            return Ok(list);
        }
        let stamp: Stamp = archive::decode(&entry.stamp)?;
        list.time_ms = Some(stamp.time_ms);
        let mut applier = Applier { state: self, stamp: &stamp, audience, list };
        applier.directive()?;
        if !entry.batch.is_empty() {
            applier.batch(archive::view(&entry.batch)?)?;
        }
        Ok(applier.list)
    }

    fn raise_epoch(&mut self, by: u32, list: &mut ChangeList) {
        self.zxid = Zxid::start_of_epoch(self.zxid.epoch() + by);
        list.changes.push(Change::Begin(self.zxid));
    }
}

/// What each request begins with, which for most writes is the path.
fn first_fields<'a>(
    requests: &[ArchivedSubmission],
    mut bodies: &'a [u8],
) -> impl Iterator<Item = &'a [u8]> {
    requests.iter().map_while(move |request| {
        let mut reader = Reader::new(bodies.split_off(..request.length.to_native() as usize)?);
        RequestHeader::decode(&mut reader).ok()?;
        Some(reader.buffer().ok().flatten().unwrap_or_default())
    })
}

/// Who will be told what an entry has done.
#[derive(Clone, Copy, PartialEq)]
enum Audience {
    Shards(Option<ProcessId>),
    /// No change list shares the nodes, so a parent changes in place instead of being copied.
    Nobody,
}

/// What the super user can ask for by deleting a path that is no node.
enum Order {
    /// Its nodes stay until it expires, by when its client has been warned wherever it is connected.
    Revoke(SessionId),
    HandOver(MemberId),
}

/// The state, while one entry is applied to it.
struct Applier<'a> {
    state: &'a mut State,
    stamp: &'a Stamp,
    audience: Audience,
    list: ChangeList,
}

impl Applier<'_> {
    /// Takes the next zxid and runs `change` under it, with the buffer for a reply's body.
    fn transact<T>(&mut self, change: impl FnOnce(&mut Transaction<'_>, &mut Vec<u8>) -> T) -> T {
        let State { nodes, zxid, rules_version, .. } = self.state;
        let after_begin = self.list.changes.len() + 1;
        let mut transaction =
            Transaction::begin(nodes, zxid, self.stamp.time_ms, &mut self.list.changes);
        transaction.has_limits = *rules_version >= LIMITING_RULES_VERSION;
        let result = change(&mut transaction, &mut self.list.replies);
        if let Some(excess) = transaction.excess.take() {
            self.list.excess = Some(*excess);
        }
        match self.audience {
            Audience::Shards(_) => transaction.end(),
            Audience::Nobody => self.list.changes.truncate(after_begin),
        }
        result
    }

    fn directive(&mut self) -> Result<(), ApplyError> {
        match &self.stamp.directive {
            Directive::None | Directive::Reconfig(_) | Directive::Reconfigure { .. } => {}
            Directive::Expire { term, sessions } => {
                for &(id, generation) in sessions {
                    let current = self.state.sessions.get(id).map(|s| s.generation);
                    if *term == self.state.applied.term && current == Some(generation) {
                        self.end_session(id);
                    }
                }
            }
            Directive::Reap(victims) => victims.iter().for_each(|victim| self.reap(victim)),
            Directive::LeaveJoint => self.state.leave_joint(),
            Directive::Promote(id) => {
                let (voters, id) = (&mut self.state.membership.voters, format1::id(*id));
                if let Err(place) = voters.binary_search(&id) {
                    voters.insert(place, id);
                }
            }
            Directive::SetVoters(voters) => {
                let next = Membership { voters: voters.clone(), ..self.state.membership.clone() };
                self.state.enter_joint(next);
            }
            Directive::FollowFiles { members, voters } => {
                self.state.enter_joint(Membership::with_voters(members, voters));
                self.publish_from_files();
            }
            Directive::Convert(lone) => self.leave_alone(lone),
            Directive::CompareDigests => self.list.compares_digests = true,
            Directive::RaiseRules(version) if *version > RULES_VERSION => {
                return Err(ApplyError::NewerRules(*version));
            }
            Directive::RaiseRules(version) => {
                // A new leader may propose this before it has applied a later version.
                self.state.rules_version = self.state.rules_version.max(*version);
            }
            Directive::Seed { members, voter } => {
                let (members, voter) = (format1::members(members), format1::id(*voter));
                self.seed(&LoneVoter { members, voter }, LOST_EPOCHS_MARGIN);
            }
            Directive::SeedAt { lone, epoch } => {
                self.seed(lone, epoch.saturating_sub(self.state.zxid.epoch()).max(1));
            }
        }
        Ok(())
    }

    fn batch(&mut self, batch: &ArchivedBatch) -> Result<(), Malformed> {
        let origin: Origin = archive::owned(&batch.origin)?;
        let switches: Switches = archive::owned(&batch.switches)?;
        let callers: Vec<Caller> = archive::owned(&batch.callers)?;
        self.list.origin =
            (self.audience == Audience::Shards(Some(origin.process))).then_some(origin);
        self.list.changes.reserve(3 * batch.requests.len() + 1);
        self.list.replies.reserve((4 + ReplyHeader::SIZE + Stat::SIZE) * batch.requests.len());
        for handshake in batch.handshakes.iter() {
            self.handshake(&archive::owned(handshake)?, origin.session_prefix);
        }
        let mut bodies = batch.bodies.as_slice();
        for (position, submission) in batch.requests.iter().enumerate() {
            if position % WARMED == 0 {
                self.state.tree().warm(first_fields(&batch.requests[position..], bodies));
            }
            let caller = callers.get(submission.caller.to_native() as usize);
            let body = bodies.split_off(..submission.length.to_native() as usize);
            let (Some(caller), Some(body)) = (caller, body) else {
                return Err(Malformed::new("a request lies outside its batch"));
            };
            if self.is_next(caller, submission.sequence.to_native()) {
                self.request(caller, switches, body)?;
            }
        }
        Ok(())
    }

    fn handshake(&mut self, handshake: &Handshake, prefix: u8) {
        let connection = handshake.connection;
        let refused = |why| Change::Refused { connection, why };
        let id = handshake.session;
        self.list.touches_sessions = true;
        if handshake.last_zxid_seen > self.state.zxid {
            return self.list.changes.push(refused(Refusal::AheadOfServer));
        }
        if id == SessionId::NONE {
            if let Some(session) = self.state.sessions.open(handshake, prefix, self.stamp.time_ms) {
                self.transact(|_, _| ());
                self.list.changes.push(Change::Attached { connection, session, generation: 0 });
            }
            return;
        }
        match self.state.sessions.get_mut(id).filter(|known| known.password == handshake.password) {
            None => self.list.changes.push(refused(Refusal::NoSuchSession)),
            Some(session) if session.nonce == handshake.nonce => {}
            Some(session) => {
                (session.timeout_ms, session.nonce) = (handshake.timeout_ms, handshake.nonce);
                (session.generation, session.next_sequence) = (session.generation + 1, 0);
                let generation = session.generation;
                self.list.changes.push(Change::SessionMoved(id));
                self.list.changes.push(Change::Attached { connection, session: id, generation });
            }
        }
    }

    /// Accepts each of a connection's requests once and in order. One from a session that has
    /// ended or moved needs no answer: that change has already closed its connection.
    fn is_next(&mut self, caller: &Caller, sequence: u64) -> bool {
        let session = self.state.sessions.get_mut(caller.session);
        let Some(session) = session.filter(|session| session.generation == caller.generation)
        else {
            return false;
        };
        let order = sequence.cmp(&session.next_sequence);
        self.list.has_gap |= order == Ordering::Greater;
        session.next_sequence += u64::from(order == Ordering::Equal);
        order == Ordering::Equal
    }

    fn request(
        &mut self,
        caller: &Caller,
        switches: Switches,
        body: &[u8],
    ) -> Result<(), Malformed> {
        let mut reader = Reader::new(body);
        let header = RequestHeader::decode(&mut reader).map_err(Malformed::new)?;
        let session = caller.session;
        let mut by = Requester::new(caller, switches, body.len());
        let start = self.list.replies.len();
        let body_start = start + 4 + ReplyHeader::SIZE;
        self.list.replies.resize(body_start, 0);
        let result = match Request::decode(header.opcode, &mut reader) {
            Ok(Request::Write(write)) => match self.order_in(&write) {
                None => self.transact(|t, out| t.write(&write, &mut by, out)),
                Some(order) => self.carry_out(order, &by),
            },
            Ok(Request::Multi(writes)) => self.transact(|t, out| t.multi(writes, &mut by, out)),
            Ok(Request::Reconfig { .. }) => self.reconfig(&mut by),
            Ok(Request::Sync { path }) => {
                self.list.replies.put_text(&path);
                Ok(())
            }
            Ok(Request::CloseSession) => {
                self.delete_session(session);
                Ok(())
            }
            // Only a multi gets here undecodable, and it takes a zxid, as in ZooKeeper.
            _ => self.transact(|_, _| Err(ErrorCode::MarshallingError)),
        };
        if let Some(over_limit) = by.over_limit() {
            self.list.over_limit = Some(over_limit);
        }
        if self.list.origin.is_some() {
            let err = result.err().map_or(0, ErrorCode::code);
            let header = ReplyHeader { xid: header.xid, zxid: self.state.zxid, err };
            let frame = &mut self.list.replies[start..];
            header.fill_frame(frame);
            let length = frame.len() as u32;
            if switches.has(Switches::AUDIT_LOG) {
                let (request, reply) = (body.into(), frame[4..].into());
                self.list.audited.push(AuditedRequest { caller: caller.clone(), request, reply });
            }
            self.list.changes.push(Change::Reply { connection: caller.connection, length });
        } else {
            self.list.replies.truncate(start);
        }
        if header.opcode == OpCode::CloseSession.code() {
            self.list.changes.push(Change::SessionEnded(session));
        }
        Ok(())
    }

    /// Under version 1 of the rules every delete is a plain one.
    #[inline]
    fn order_in(&self, write: &Write<'_>) -> Option<Order> {
        let Write::Delete { path: Some(path), .. } = write else { return None };
        let order = if let Some(node) = virtual_child::parent(path, virtual_child::SESSION) {
            Order::Revoke(self.state.tree().get(node)?.owner()?)
        } else if let Some(hex) = path.strip_prefix(virtual_child::SESSION_BY_ID) {
            Order::Revoke(SessionId(u64::from_str_radix(hex, 16).ok()? as i64))
        } else {
            Order::HandOver(lines::parse_id(path.strip_prefix(virtual_child::LEADER)?)?)
        };
        (self.state.rules_version >= LIMITING_RULES_VERSION).then_some(order)
    }

    fn carry_out(&mut self, order: Order, by: &Requester<'_>) -> Result<(), ErrorCode> {
        self.transact(|_, _| by.require_super())?;
        match order {
            Order::Revoke(id) => {
                self.state.sessions.get(id).ok_or(ErrorCode::NoNode)?;
                if self.state.sessions.revoke(id) {
                    self.list.touches_sessions = true;
                    self.list.changes.push(Change::SessionRevoked(id));
                }
            }
            Order::HandOver(id) if self.state.membership.voters.contains(&id) => {
                self.list.next_leader = Some(id)
            }
            Order::HandOver(_) => return Err(ErrorCode::NoNode),
        }
        Ok(())
    }

    fn end_session(&mut self, id: SessionId) {
        self.delete_session(id);
        self.list.changes.push(Change::SessionEnded(id));
    }

    fn delete_session(&mut self, id: SessionId) {
        self.list.touches_sessions = true;
        self.state.sessions.remove(id);
        let owned: Vec<_> = self.state.tree().ephemerals_of(id).cloned().collect();
        self.transact(|transaction, _| transaction.delete_all(&owned));
    }

    /// A node that was deleted and created again, or had a child meanwhile, has other zxids.
    fn reap(&mut self, victim: &Reap) {
        let is_unchanged = self.state.tree().get(&victim.path).is_some_and(|node| {
            (node.mzxid(), node.counters().pzxid) == (victim.mzxid, victim.pzxid)
                && self.state.nodes.reapable.contains(node.path())
        });
        if is_unchanged {
            self.transact(|transaction, _| transaction.delete(&victim.path));
        }
    }

    fn reconfig(&mut self, by: &mut Requester<'_>) -> Result<(), ErrorCode> {
        match self.check_reconfig(by) {
            Ok(next) => self.state.enter_joint(next),
            Err(error) => return self.transact(|_, _| Err(error)),
        }
        let stat = self.publish();
        self.list.replies.put_str(&self.state.membership.text());
        stat.encode(&mut self.list.replies);
        Ok(())
    }

    fn check_reconfig(&self, by: &mut Requester<'_>) -> Result<Membership, ErrorCode> {
        if !by.switches.has(Switches::RECONFIG) {
            return Err(ErrorCode::ReconfigDisabled);
        }
        let next = match &self.stamp.directive {
            Directive::Reconfigure { members, voters } => Membership::with_voters(members, voters),
            Directive::Reconfig(Ok(members)) => Membership::of(format1::members(members)),
            Directive::Reconfig(Err(code)) => {
                return Err(ErrorCode::from_code(*code).unwrap_or(ErrorCode::SystemError));
            }
            _ => return Err(ErrorCode::Unimplemented),
        };
        let config = self.state.tree().get(path::CONFIG).expect("built-in nodes stay");
        by.require(config, perms::WRITE).map(|()| next)
    }

    /// Gives the membership a new version and writes it to `/zookeeper/config`, in one transaction.
    fn publish(&mut self) -> Stat {
        let mut membership = self.state.membership.clone();
        let stat = self.transact(|transaction, _| {
            membership.version = transaction.zxid.0;
            let config = transaction.nodes.tree.get(path::CONFIG).expect("built-in nodes stay");
            transaction.set_data(transaction.revised(
                config,
                Some(membership.text().as_bytes()),
                -1,
            ))
        });
        self.state.membership = membership;
        stat
    }

    fn publish_from_files(&mut self) {
        self.publish();
        self.state.past.filed_version = self.state.membership.version;
    }

    fn leave_alone(&mut self, LoneVoter { members, voter }: &LoneVoter) {
        self.state.membership = Membership::with_voters(members, &[*voter]);
        self.state.past.departing.clear();
        self.publish_from_files();
    }

    /// The entries that were lost may have passed a lock on, so no session can be trusted.
    fn seed(&mut self, lone: &LoneVoter, epochs: u32) {
        self.state.raise_epoch(epochs, &mut self.list);
        for (id, _) in self.state.sessions.sorted() {
            self.end_session(id);
        }
        self.leave_alone(lone);
    }
}
