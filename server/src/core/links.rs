//! Keeping one link to each other member.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rand::rngs::StdRng;
use ringkeeper_sasl::Taken;
use ringkeeper_storage::membership::{ClusterId, Endpoint, MemberId};
use ringkeeper_tls::Expected;
use slab::Slab;

use super::link::{Broken, Link, Login, Party};
use super::logins::Logins;
use super::stream::{ReadBuffer, Stream};
use super::targets::{Attempt, Targets};
use crate::cluster::codec;
use crate::cluster::message::{LinkChange, LinkEvent, PeerMessage};
use crate::cluster::preamble::{Answer, Call, Preamble, Purpose};
use crate::config::{Ensemble, PeerTls};
use crate::io::{Io, Readiness, Resolved, Socket, Task};
use crate::time::{Moment, millis};

/// The first link's token, which is above every client's.
pub(super) const FIRST_LINK: usize = 1 << 30;
const READ_BYTES: usize = 256 << 10;
/// Of links that have not said who they are. Past it the oldest is closed.
const MAX_STRANGERS: usize = 64;
const CHECK_INTERVAL: Duration = millis(50);
const KEEP_ALIVE_INTERVAL: Duration = millis(500);
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
/// A login may have to wait for a KDC.
const LOGIN_SILENCE_LIMIT: Duration = Duration::from_secs(15);
/// A removed member keeps its link this long, to learn of its removal and to hand over if it leads.
const UNLISTED_LIMIT: Duration = Duration::from_secs(3);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
const MAX_COMPLAINTS_PER_INTERVAL: usize = 16;

/// The member at the other end, once that is proved.
type Proved = Result<Option<MemberId>, Broken>;

/// The connections to and from other members. Only one for each is its link.
pub(super) struct Links<S> {
    /// Named in every preamble, once this server is in one.
    pub cluster: Option<ClusterId>,
    me: MemberId,
    tls: Option<PeerTls>,
    logins: Logins,
    links: Slab<Link<S>>,
    established: BTreeMap<MemberId, usize>,
    /// Found while writing, and closed in the next turn.
    broken: Vec<(usize, Broken)>,
    events: Vec<LinkEvent>,
    targets: Targets,
    next_check: Moment,
    complaints: BTreeMap<String, Moment>,
    buffer: ReadBuffer,
}

impl<S: Socket> Links<S> {
    pub fn new(ensemble: &Ensemble, entropy: StdRng) -> Self {
        Links {
            cluster: None,
            me: ensemble.me,
            tls: ensemble.tls.clone(),
            logins: Logins::new(ensemble.sasl.clone()),
            links: Slab::new(),
            established: BTreeMap::new(),
            broken: Vec::new(),
            events: Vec::new(),
            targets: Targets::new(ensemble.me, entropy),
            next_check: Moment::START,
            complaints: BTreeMap::new(),
            buffer: ReadBuffer::new(READ_BYTES),
        }
    }

    pub fn note(&mut self, readiness: Readiness) {
        let link = self.links.get_mut(readiness.token - FIRST_LINK);
        link.into_iter().for_each(|link| link.stream.note(readiness));
    }

    pub fn deadline(&self) -> Moment {
        let has_input = self.links.iter().any(|(_, link)| link.wants_reading());
        if has_input || !self.broken.is_empty() { Moment::START } else { self.next_check }
    }

    pub fn dial(&mut self, members: Vec<(MemberId, Endpoint)>, now: Moment) {
        self.targets.list(members, now);
    }

    pub fn send(&mut self, to: MemberId, message: &PeerMessage) {
        codec::put_message(self.links[self.established[&to]].output(), message);
    }

    /// One write a link, however many messages were queued.
    pub fn flush(&mut self, now: Moment) {
        let failures =
            self.links.iter_mut().filter_map(|(key, it)| Some((key, it.flush(now).err()?)));
        self.broken.extend(failures);
    }

    /// Reads once from each link. The sequencer must have all the events before it next sends.
    pub fn receive(&mut self, io: &mut impl Io<Socket = S>, now: Moment) -> Vec<LinkEvent> {
        self.close_broken(now);
        for key in 0..self.links.capacity() {
            if self.links.get(key).is_some_and(Link::wants_reading)
                && let Err(why) = self.links[key]
                    .read(&mut self.buffer, now)
                    .and_then(|()| self.take_input(key, io, now))
            {
                self.close(key, &why, now);
            }
        }
        if now >= self.next_check {
            self.next_check = now + CHECK_INTERVAL;
            self.check_links(now);
            self.close_broken(now);
            self.dial_missing(io, now);
        }
        std::mem::take(&mut self.events)
    }

    pub fn accept(&mut self, socket: S, from: SocketAddr, io: &mut impl Io<Socket = S>) {
        let strangers = || self.links.iter().filter(|(_, link)| link.party == Party::Stranger);
        let (oldest, now) = (strangers().min_by_key(|(_, link)| link.heard_at), io.now());
        if let Some((key, _)) = oldest.filter(|_| strangers().count() >= MAX_STRANGERS) {
            self.close(key, &Broken::Refused("too many have not said who they are".into()), now);
        }
        let tls = self.tls.as_ref().map(|it| &it.tls);
        let stream = Stream::accepted(socket, tls, tls.is_some_and(|tls| tls.is_unified));
        if let Err(error) = self.add(Link::new(stream, from, Party::Stranger, now), io) {
            self.complain(format!("cannot take a connection from {}: {error}", from.ip()), now);
        }
    }

    fn add(&mut self, mut link: Link<S>, io: &mut impl Io<Socket = S>) -> io::Result<()> {
        io.register(link.stream.socket(), FIRST_LINK + self.links.vacant_key())?;
        self.links.insert(link);
        Ok(())
    }

    /// Its key may be used again, so no failure of this link may outlast it.
    fn remove(&mut self, key: usize) -> Link<S> {
        self.broken.retain(|(broken, _)| *broken != key);
        self.links.remove(key)
    }

    /// A link that has been closed meanwhile is not found.
    pub fn resume_login(&mut self, step: u64, taken: Taken, io: &mut impl Io<Socket = S>) {
        let is_due = |link: &Link<S>| matches!(link.login, Login::Away(it) if it == step);
        let Some((key, link)) = self.links.iter_mut().find(|(_, link)| is_due(link)) else {
            return;
        };
        let listed = link.held_call.and_then(|call| self.targets.endpoint(call.from));
        let (outcome, now) =
            (self.logins.resume(link, taken, listed.map_or("", |it| &it.host)), io.now());
        if let Err(why) = outcome.and_then(|()| self.take_input(key, io, now)) {
            self.close(key, &why, now);
        }
    }

    fn take_input(
        &mut self,
        key: usize,
        io: &mut impl Io<Socket = S>,
        now: Moment,
    ) -> Result<(), Broken> {
        if self.links[key].login.is_under_way() {
            return self.logins.take_token(&mut self.links[key], io);
        }
        let proved = match self.links[key].party {
            Party::Stranger => self.answer_call(key, now)?,
            Party::Dialled(member, call) => self.hear_answer(key, (member, call), io, now)?,
            Party::Member(_) => None,
        };
        // A link is judged before it replaces another, so that a stranger cannot cut a member off.
        if let Some(member) = proved {
            self.links[key].party = Party::Member(member);
            tracing::info!("connected to server {member} at {}", self.links[key].address);
            self.established.insert(member, key).map(|replaced| self.remove(replaced));
            self.targets.link_up(member);
            self.events.push(LinkEvent::Changed(member, LinkChange::Up));
        }
        let link = &mut self.links[key];
        while let Party::Member(from) = link.party
            && let Some(message) = link.take_message()?
        {
            self.events.push(LinkEvent::Message(from, message));
        }
        Ok(())
    }

    fn preamble(&self, to: MemberId, purpose: Purpose) -> Preamble {
        Preamble {
            from: self.me,
            to,
            cluster: self.cluster,
            purpose,
            logs_in: self.logins.logs_in(),
        }
    }

    /// Checks what can be told from a preamble and a certificate.
    fn check(&self, key: usize, theirs: Preamble) -> Result<(), Broken> {
        let link = &self.links[key];
        theirs.check(link.member(), self.me, self.cluster).map_err(Broken::Refused)?;
        let listed = self.targets.endpoint(theirs.from);
        let listed = listed.filter(|_| self.tls.as_ref().is_some_and(|it| it.checks_hosts));
        listed.map_or(Ok(()), |endpoint| check_host(link, &endpoint.host).map_err(Broken::Refused))
    }

    /// Returns the caller, once it has proved to be at its listed address.
    fn answer_call(&mut self, key: usize, now: Moment) -> Proved {
        let link = &mut self.links[key];
        let (held, is_logged_in) = (link.held_call.take(), matches!(link.login, Login::Done));
        let Some(theirs) = held.map(Ok).or_else(|| link.take_preamble().transpose()) else {
            return Ok(None);
        };
        let caller = theirs.as_ref().map_or(self.me, |theirs| theirs.from);
        let answer = theirs.and_then(|theirs| {
            self.check(key, theirs)?;
            self.logins.check_offer(theirs)?;
            // A cluster counts this server as its member, so this one must found no other.
            let is_claimed = theirs.cluster.is_some() && self.cluster.is_none();
            if is_claimed && self.targets.endpoint(caller).is_none() {
                self.events.push(LinkEvent::KeptOut { is_unlisted: false });
            }
            Ok(match theirs.purpose {
                Purpose::Call(call)
                    if theirs.logs_in
                        && !is_logged_in
                        && self.targets.is_call_back(caller, call) =>
                {
                    self.logins.accept(&mut self.links[key], theirs).map(|()| Answer::LogIn)?
                }
                Purpose::Call(call) => self.targets.answer(caller, call),
                Purpose::Answer(_) => Answer::Refused,
            })
        });
        // Even a caller that is refused gets an answer, so that its own log can say why.
        let purpose = Purpose::Answer(*answer.as_ref().unwrap_or(&Answer::Refused));
        self.preamble(caller, purpose).encode(self.links[key].output());
        self.links[key].flush(now)?;
        match answer? {
            Answer::Accepted => Ok(Some(caller)),
            Answer::LogIn => Ok(None),
            Answer::CallingBack => {
                self.next_check = now;
                Err(Broken::Needless)
            }
            Answer::Unlisted => Err(Broken::Refused(format!(
                "it calls itself server {caller}, which neither the membership nor a voter's file \
                 lists; if it belongs here, add it to the voters' files, or with rkcli reconfig -add"
            ))),
            Answer::Refused => Err(Broken::Needless),
        }
    }

    fn hear_answer(
        &mut self,
        key: usize,
        (member, call): (MemberId, Call),
        io: &mut impl Io<Socket = S>,
        now: Moment,
    ) -> Proved {
        let Some(theirs) = self.links[key].take_preamble()? else { return Ok(None) };
        let is_rival =
            theirs.cluster.zip(self.cluster).is_some_and(|(theirs, ours)| theirs != ours);
        self.events.extend(is_rival.then_some(LinkEvent::Rival));
        self.check(key, theirs)?;
        // When two call each other back at once, both keep the call of the higher id.
        let yields = self.me < member && self.targets.is_outdated(member, call);
        let is_unlisted = theirs.purpose == Purpose::Answer(Answer::Unlisted);
        let owes_login = self.logins.logs_in() && !matches!(self.links[key].login, Login::Done);
        let complaint = match theirs.purpose {
            Purpose::Answer(Answer::LogIn) if owes_login => {
                let host = self.targets.endpoint(member).map_or("", |it| &it.host);
                return self.logins.call(&mut self.links[key], (theirs, host), io).map(|()| None);
            }
            Purpose::Answer(Answer::Accepted) if owes_login => {
                format!("server {member} has not proved itself by SASL; is it a member?")
            }
            Purpose::Answer(Answer::Accepted) if !yields => return Ok(Some(member)),
            _ if is_unlisted => format!(
                "server {member} does not list this server; waiting until rkcli reconfig -add, or \
                 a server.{} line in a voter's file, does",
                self.me
            ),
            Purpose::Answer(Answer::CallingBack) if self.targets.promised(member, now) => format!(
                "waiting for server {member} to call back; its server.{} line must name this \
                 server's address, and it must be able to reach that",
                self.me
            ),
            _ => return Err(Broken::Needless),
        };
        self.events.extend(theirs.cluster.map(|_| LinkEvent::KeptOut { is_unlisted }));
        self.complain(complaint, now);
        Err(Broken::Needless)
    }

    fn close_broken(&mut self, now: Moment) {
        while let Some((key, why)) = self.broken.pop() {
            self.close(key, &why, now);
        }
    }

    fn close(&mut self, key: usize, why: &Broken, now: Moment) {
        let Link { party, address, login, .. } = self.remove(key);
        match (party, why) {
            (Party::Member(member), _) => {
                tracing::warn!("lost the link to server {member}: {why}");
                self.established.remove(&member);
                self.targets.link_down(member, now);
                let was_reset = matches!(why, Broken::Lost(_));
                let change = if was_reset { LinkChange::Reset } else { LinkChange::Dropped };
                self.events.push(LinkEvent::Changed(member, change));
            }
            (_, Broken::Refused(_)) => {
                self.complain(format!("refused a peer at {}: {why}", address.ip()), now)
            }
            (Party::Dialled(member, _), Broken::Lost(_)) if !matches!(login, Login::NotBegun) => {
                self.complain(
                    format!("server {member} refused this one's SASL login; its log says why"),
                    now,
                )
            }
            (Party::Dialled(member, _), Broken::Lost(_)) => {
                self.complain(format!("cannot reach server {member} at {address}: {why}"), now)
            }
            _ => {}
        }
    }

    fn check_links(&mut self, now: Moment) {
        for (key, link) in &mut self.links {
            let is_idle = !link.stream.is_blocked() && now - link.sent_at >= KEEP_ALIVE_INTERVAL;
            if is_idle && matches!(link.party, Party::Member(_)) {
                codec::put_keep_alive(link.output());
            }
            if link.member().is_none_or(|member| self.targets.endpoint(member).is_some()) {
                link.listed_at = now;
            }
            let (silence, is_logging_in) = (now - link.heard_at, link.login.is_under_way());
            let why = match () {
                _ if is_logging_in && silence > LOGIN_SILENCE_LIMIT => {
                    "the SASL login took over 15 s"
                }
                _ if !is_logging_in && silence > SILENCE_LIMIT => {
                    "nothing was heard from it for 3 s"
                }
                _ if now - link.listed_at > UNLISTED_LIMIT => {
                    "it has left the membership, and no voter's file lists it"
                }
                _ => continue,
            };
            self.broken.push((key, Broken::Refused(why.into())));
        }
    }

    fn dial_missing(&mut self, io: &mut impl Io<Socket = S>, now: Moment) {
        let call_to = |member, link: &Link<S>| match link.party {
            Party::Dialled(dialled, call) if dialled == member => Some(call),
            _ => None,
        };
        let calls_to =
            |member| self.links.iter().filter_map(|(_, it)| call_to(member, it)).collect();
        let due = self.targets.take_due(calls_to, |id| self.established.contains_key(&id), now);
        for (member, endpoint) in due {
            let addresses = match endpoint.host.parse::<IpAddr>() {
                Ok(address) => Ok(vec![(address, endpoint.port).into()]),
                // Afresh for every attempt, since a member may have moved.
                Err(_) => match io.start(Task::Resolve(member, endpoint)) {
                    Ok(()) => continue,
                    Err(error) => Err(error),
                },
            };
            self.resolved(member, addresses, io);
        }
    }

    pub fn resolved(&mut self, member: MemberId, found: Resolved, io: &mut impl Io<Socket = S>) {
        let now = io.now();
        let Some(Attempt { endpoint, number, call }) = self.targets.attempt(member, now) else {
            return;
        };
        if self.established.contains_key(&member) && call.echo.is_none() {
            return;
        }
        let outcome = found.and_then(|all| {
            let address = *all.get(number % all.len().max(1)).ok_or(io::ErrorKind::NotFound)?;
            // The host is checked with the preamble, as a caller's is.
            let tls = self.tls.as_ref().filter(|it| it.dials_with_it);
            let tunnel = tls
                .map(|it| it.tls.context.connect(address.ip(), Expected::Trusted))
                .transpose()?;
            let stream = Stream::dialled(io.connect(address)?, tunnel);
            let mut link = Link::new(stream, address, Party::Dialled(member, call), now);
            self.preamble(member, Purpose::Call(call)).encode(link.output());
            self.add(link, io)
        });
        if let Err(error) = outcome {
            self.complain(format!("cannot reach server {member} at {endpoint}: {error}"), now);
        }
    }

    /// Says each thing once in a while, since attempts repeat ten times a second.
    fn complain(&mut self, message: String, now: Moment) {
        self.complaints.retain(|_, at| now - *at < COMPLAINT_INTERVAL);
        if self.complaints.len() < MAX_COMPLAINTS_PER_INTERVAL
            && !self.complaints.contains_key(&message)
        {
            tracing::warn!("{message}");
            self.complaints.insert(message, now);
        }
    }
}

fn check_host(link: &Link<impl Socket>, listed: &str) -> Result<(), String> {
    match link.stream.certificate() {
        Some(peer) if !peer.is_at(listed, link.address.ip()) => Err(format!(
            "its certificate is for {:?}, and not for {listed}; issue it for the host in its \
             server.N line, or set ssl.quorum.hostnameVerification=false",
            peer.hosts
        )),
        _ => Ok(()),
    }
}
