//! Keeping one link to each other member.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rand::rngs::StdRng;
use ringkeeper_storage::membership::{ClusterId, Endpoint, MemberId};
use slab::Slab;

use super::link::{Broken, Link, Party};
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
        let has_input = self.links.iter().any(|(_, link)| link.stream.is_readable());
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
            if self.links.get(key).is_some_and(|link| link.stream.is_readable())
                && let Err(why) = self.read(key, now)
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

    fn read(&mut self, key: usize, now: Moment) -> Result<(), Broken> {
        self.links[key].read(&mut self.buffer, now)?;
        let proved = match self.links[key].party {
            Party::Stranger => self.answer_call(key, now)?,
            Party::Dialled(member, call) => self.hear_answer(key, member, call, now)?,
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
        Preamble { from: self.me, to, cluster: self.cluster, purpose }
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
        let Some(theirs) = self.links[key].take_preamble().transpose() else { return Ok(None) };
        let caller = theirs.as_ref().map_or(self.me, |theirs| theirs.from);
        let answer = theirs.and_then(|theirs| {
            self.check(key, theirs)?;
            // A cluster counts this server as its member, so this one must found no other.
            let is_claimed = theirs.cluster.is_some() && self.cluster.is_none();
            if is_claimed && self.targets.endpoint(caller).is_none() {
                self.events.push(LinkEvent::KeptOut { is_unlisted: false });
            }
            Ok(match theirs.purpose {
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

    fn hear_answer(&mut self, key: usize, member: MemberId, call: Call, now: Moment) -> Proved {
        let Some(theirs) = self.links[key].take_preamble()? else { return Ok(None) };
        let is_rival =
            theirs.cluster.zip(self.cluster).is_some_and(|(theirs, ours)| theirs != ours);
        self.events.extend(is_rival.then_some(LinkEvent::Rival));
        self.check(key, theirs)?;
        // When two call each other back at once, both keep the call of the higher id.
        let yields = self.me < member && self.targets.is_outdated(member, call);
        let is_unlisted = theirs.purpose == Purpose::Answer(Answer::Unlisted);
        let complaint = match theirs.purpose {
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
        let Link { party, address, .. } = self.remove(key);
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
            let why = match () {
                _ if now - link.heard_at > SILENCE_LIMIT => "nothing was heard from it for 3 s",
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
            let tls = self.tls.as_ref().filter(|it| it.dials_with_it);
            let tunnel = tls.map(|it| it.tls.context.connect(address.ip())).transpose()?;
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
    let address = link.address.ip().to_canonical().to_string();
    match link.stream.certificate() {
        Some(peer) if !peer.is_host(listed) && !peer.is_host(&address) => Err(format!(
            "its certificate is for {:?}, and not for {listed}; issue it for the host in its \
             server.N line, or set ssl.quorum.hostnameVerification=false",
            peer.hosts
        )),
        _ => Ok(()),
    }
}
