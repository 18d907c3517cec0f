//! `rkcli log`. The log holds requests, so they are applied again to learn their zxids and
//! outcomes. That needs the state before them: the very start, or a snapshot.

use std::collections::VecDeque;

use ringkeeper_protocol::{
    CreateMode, ErrorCode, MultiHeader, OpCode, Reader, ReplyHeader, Request, RequestHeader,
    SessionId, Write, Zxid,
};
use ringkeeper_storage::changes::{Change, ChangeList};
use ringkeeper_storage::command::{Batch, ConnectionId, Directive, Entry, LoneVoter, Stamp};
use ringkeeper_storage::files::Files;
use ringkeeper_storage::inspect::{self, Finding};
use ringkeeper_storage::log::Record;
use ringkeeper_storage::membership::{Founding, MemberId};
use ringkeeper_storage::{State, archive, snapshot};
use serde_json::json;

use super::{places, source_dirs};
use crate::commands::arguments::Arguments;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, Reply};

pub fn time(ms: i64) -> String {
    jiff::Timestamp::from_millisecond(ms).map_or(ms.to_string(), |time| format!("{time:.3}"))
}

/// The exit status is 1 if any of the log is damaged.
pub fn main(arguments: &Arguments, output: Output) -> Outcome<u8> {
    let files = places::files_in(source_dirs(arguments))?;
    let (founding, state, pending, is_damaged) = Default::default();
    let snapshots = files.snapshots()?;
    let mut printer =
        Printer { files: &files, snapshots, output, founding, state, pending, is_damaged };
    for id in files.segments()? {
        inspect::scan_segment(&files, id, &mut |finding| printer.take(finding))?;
    }
    printer.print_up_to(u64::MAX)?;
    Ok(printer.is_damaged.into())
}

/// Replays the log, and prints each entry once it is known to be committed.
struct Printer<'a> {
    files: &'a Files,
    snapshots: Vec<u64>,
    output: Output,
    founding: Option<Founding>,
    state: Option<State>,
    /// Entries that another leader's may still replace.
    pending: VecDeque<Entry>,
    is_damaged: bool,
}

/// One request, and what came of it.
struct Line {
    zxid: Option<Zxid>,
    session: SessionId,
    request: String,
    outcome: Option<String>,
}

impl Printer<'_> {
    fn take(&mut self, finding: Finding) -> Outcome<()> {
        match finding {
            Finding::Record(Record::Start { summary, .. }) => {
                self.founding = summary.enrolment.founding
            }
            Finding::Record(Record::Enrolment(enrolment)) => self.founding = enrolment.founding,
            Finding::Record(Record::Entry { entry, commit }) => {
                self.pending.truncate(self.pending.partition_point(|old| old.index < entry.index));
                self.pending.push_back(entry);
                self.print_up_to(commit)?;
            }
            Finding::Record(Record::Commit(commit)) => self.print_up_to(commit)?,
            Finding::Record(Record::Reset(_)) => self.pending.clear(),
            Finding::Record(Record::Vote(_) | Record::Roster(_)) => {}
            Finding::Tear { path, offset } => {
                self.output
                    .note(&format!("{}: an unfinished write at offset {offset}", path.display()));
            }
            Finding::Damage(error) => {
                self.print_up_to(u64::MAX)?;
                self.is_damaged = true;
                self.output.note(&error.to_string());
            }
        }
        Ok(())
    }

    fn print_up_to(&mut self, commit: u64) -> Outcome<()> {
        while let Some(entry) = self.pending.pop_front_if(|entry| entry.index <= commit) {
            self.print(&entry)?;
        }
        Ok(())
    }

    fn state_after(&mut self, index: u64) -> Option<State> {
        if let Some(state) = self.state.take().filter(|state| state.applied().index == index) {
            return Some(state);
        }
        let mut state = match index {
            0 => State::unfounded(),
            _ if self.snapshots.contains(&index) => snapshot::load(self.files, index).ok()?.0,
            _ => return None,
        };
        if index == 0 || state.base_digest().is_some() {
            state.begin_cluster(self.founding.as_ref()?);
        }
        Some(state)
    }

    fn print(&mut self, entry: &Entry) -> Outcome<()> {
        let unusable =
            |why: &dyn std::error::Error| Failure::new(format!("Entry {}: {why}", entry.index));
        let batch = (!entry.batch.is_empty()).then(|| archive::decode::<Batch>(&entry.batch));
        let batch = batch.transpose().map_err(|why| unusable(&why))?;
        self.state = self.state_after(entry.index.saturating_sub(1));
        let process = batch.as_ref().map(|batch| batch.origin.process);
        let list = self.state.as_mut().map(|state| state.apply(entry, process));
        let list = list.transpose().map_err(|why| unusable(&why))?;
        if entry.stamp.is_empty() {
            return Ok(());
        }
        let stamp: Stamp = archive::decode(&entry.stamp).map_err(|why| unusable(&why))?;
        let mut lines = directive_lines(&stamp.directive, list.as_ref());
        if let Some(batch) = &batch {
            lines.extend(handshake_lines(batch, list.as_ref()));
            lines.extend(request_lines(batch, list.as_ref()));
        }
        let time = time(stamp.time_ms);
        lines.into_iter().try_for_each(|line| self.output.reply(line.reply(entry.index, &time)))
    }
}

impl Line {
    fn reply(self, entry: u64, time: &str) -> Reply {
        let Line { zxid, session, request, outcome } = self;
        let zxid = zxid.map(|zxid| zxid.to_string());
        let session = (session != SessionId::NONE).then(|| session.to_string());
        let [zxid_text, session_text] =
            [&zxid, &session].map(|text| text.as_deref().unwrap_or("-"));
        let ending = outcome.as_ref().map_or(String::new(), |outcome| format!(" -> {outcome}"));
        Reply::new(json!({
            "time": time, "entry": entry, "zxid": zxid, "session": session, "request": request,
            "outcome": outcome,
        }))
        .line(format!("{time} {zxid_text} {session_text} {request}{ending}"))
    }
}

/// Each change, with the zxid that was current when it was made.
fn changes(list: Option<&ChangeList>) -> impl Iterator<Item = (Option<Zxid>, &Change)> {
    list.into_iter().flat_map(|list| &list.changes).scan(None, |current, change| {
        if let Change::Begin(zxid) = change {
            *current = Some(*zxid);
        }
        Some((*current, change))
    })
}

fn directive_lines(directive: &Directive, list: Option<&ChangeList>) -> Vec<Line> {
    let line = |session, request, is_its_effect: &dyn Fn(&Change) -> bool| {
        let zxid =
            changes(list).find(|(_, change)| is_its_effect(change)).and_then(|(zxid, _)| zxid);
        let outcome = list.map(|_| if zxid.is_some() { "ok" } else { "skipped" }.into());
        Line { zxid, session, request, outcome }
    };
    let plain =
        |request| vec![Line { zxid: None, session: SessionId::NONE, request, outcome: None }];
    match directive {
        Directive::Expire { sessions, .. } => Vec::from_iter(sessions.iter().map(|&(id, _)| {
            let ended = Change::SessionEnded(id);
            line(id, "expireSession".into(), &|change| *change == ended)
        })),
        Directive::Reap(victims) => Vec::from_iter(victims.iter().map(|victim| {
            let is_it = |change: &Change| matches!(change, Change::Deleted(node) if *node.path() == victim.path);
            line(SessionId::NONE, format!("reap {:?}", victim.path), &is_it)
        })),
        Directive::Promote(id) => plain(format!("promote server {id}")),
        Directive::RaiseRules(version) => plain(format!("raise the rules to version {version}")),
        Directive::Seed { voter, .. } => plain(format!("seed a new cluster from server {voter}")),
        Directive::SeedAt { lone, .. } => plain(format!("seed a new cluster from server {}", lone.voter)),
        Directive::SetVoters(voters) => plain(format!("give the votes to {}", ids(voters.iter()))),
        Directive::FollowFiles { members, .. } | Directive::Convert(LoneVoter { members, .. }) => {
            plain(format!("take the members {} from the files", ids(members.iter().map(|it| &it.id))))
        }
        _ => Vec::new(),
    }
}

fn ids<'a>(ids: impl Iterator<Item = &'a MemberId>) -> String {
    format!("{:?}", Vec::from_iter(ids.map(|id| id.0)))
}

fn handshake_lines(batch: &Batch, list: Option<&ChangeList>) -> Vec<Line> {
    let lines = batch.handshakes.iter().map(|handshake| {
        let (session, is_new) = (handshake.session, handshake.session == SessionId::NONE);
        let verb = if is_new { "createSession" } else { "resumeSession" };
        let request = format!("{verb} timeout={}", handshake.timeout_ms);
        let attached = changes(list).find_map(|(zxid, change)| match change {
            Change::Attached { connection, session, .. } if *connection == handshake.connection => {
                Some((zxid.filter(|_| is_new), *session))
            }
            _ => None,
        });
        let outcome = list.map(|_| attached.map_or("refused", |_| "ok").into());
        let (zxid, session) = attached.unwrap_or((None, session));
        Line { zxid, session, request, outcome }
    });
    lines.collect()
}

/// Each reply's connection, header and body.
fn replies(list: &ChangeList) -> impl Iterator<Item = (ConnectionId, ReplyHeader, Reader<'_>)> {
    let mut frames = list.replies.as_slice();
    list.changes.iter().filter_map(move |change| {
        let Change::Reply { connection, length } = change else { return None };
        let mut reader = Reader::new(frames.split_off(..*length as usize)?);
        let _length = reader.int();
        Some((*connection, ReplyHeader::decode(&mut reader).ok()?, reader))
    })
}

fn request_lines(batch: &Batch, list: Option<&ChangeList>) -> Vec<Line> {
    let (mut bodies, mut replies) =
        (&batch.bodies[..], list.into_iter().flat_map(replies).peekable());
    let lines = batch.requests.iter().filter_map(|submission| {
        let caller = batch.callers.get(submission.caller as usize)?;
        let mut reader = Reader::new(bodies.split_off(..submission.length as usize)?);
        let RequestHeader { xid, opcode } = RequestHeader::decode(&mut reader).ok()?;
        let request = Request::decode(opcode, &mut reader).ok();
        let reply =
            replies.next_if(|(to, header, _)| (*to, header.xid) == (caller.connection, xid));
        let zxid =
            reply.as_ref().filter(|_| opcode != OpCode::Sync.code()).map(|(_, one, _)| one.zxid);
        let outcome = reply.map(|(_, header, body)| outcome(request.as_ref(), header.err, body));
        Some(Line {
            zxid,
            session: caller.session,
            request: request.as_ref().map_or(format!("malformed opcode {opcode}"), describe),
            // A repeat, or a request of a session that had ended or moved.
            outcome: list.map(|_| outcome.unwrap_or_else(|| "skipped".into())),
        })
    });
    lines.collect()
}

fn outcome(request: Option<&Request<'_>>, mut code: i32, mut body: Reader<'_>) -> String {
    match request {
        Some(Request::Write(Write::Create(_))) if code == 0 => {
            return format!("{:?}", body.text().ok().flatten().unwrap_or_default());
        }
        // A failed multi reports 0 for each operation before the one that failed.
        Some(Request::Multi(_)) => {
            while code == 0
                && MultiHeader::decode(&mut body).is_ok_and(|header| header.opcode == -1)
                && let Ok(next) = body.int()
            {
                code = next;
            }
        }
        _ => {}
    }
    ErrorCode::from_code(code).map_or("ok".into(), |error| format!("{error:?}"))
}

fn describe(request: &Request<'_>) -> String {
    match request {
        Request::Write(write) => describe_write(write),
        Request::Multi(writes) => {
            format!("multi [{}]", writes.iter().map(describe_write).collect::<Vec<_>>().join("; "))
        }
        Request::Sync { .. } => "sync".into(),
        Request::CloseSession => "closeSession".into(),
        Request::Reconfig { joining, leaving, new_members, .. } => {
            let [joining, leaving, members] =
                [joining, leaving, new_members].map(|text| text.as_deref().unwrap_or_default());
            format!("reconfig add={joining:?} remove={leaving:?} members={members:?}")
        }
        other => format!("{:?}", other.opcode()),
    }
}

/// Data and ACL ids are left out, since either may be a secret.
fn describe_write(write: &Write<'_>) -> String {
    let path = write.path().as_deref().unwrap_or_default();
    let size =
        |data: &Option<&[u8]>| data.map_or("null".into(), |data| format!("{} bytes", data.len()));
    match write {
        Write::Create(create) => {
            let mode = CreateMode::from_code(create.flags);
            let mode = mode.map_or(format!("flags={}", create.flags), |mode| format!("{mode:?}"));
            format!("create {path:?} {mode} {}", size(&create.data))
        }
        Write::Delete { version, .. } => format!("delete {path:?} version={version}"),
        Write::SetData { data, version, .. } => {
            format!("setData {path:?} version={version} {}", size(data))
        }
        Write::SetAcl { version, .. } => format!("setACL {path:?} version={version}"),
        Write::Check { version, .. } => format!("check {path:?} version={version}"),
    }
}
