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
use crate::cluster::message::PeerMessage;
use crate::cluster::preamble::{Answer, Call, Preamble, Purpose};
use crate::config::{Ensemble, PeerTls};
use crate::io::{Io, Readiness, Socket, Task};
use crate::sequencer::Sequencer;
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

/// The connections to and from other members. Only one for each is its link.
pub(super) struct Peers<S> {
    me: MemberId,
    tls: Option<PeerTls>,
    links: Slab<Link<S>>,
    established: BTreeMap<MemberId, usize>,
    /// Found while writing, and closed in the next turn.
    broken: Vec<(usize, Broken)>,
    targets: Targets,
    next_check: Moment,
    complaints: BTreeMap<String, Moment>,
    buffer: ReadBuffer,
}

impl<S: Socket> Peers<S> {
    pub fn new(ensemble: &Ensemble, entropy: StdRng) -> Self {
        let (links, established, broken, next_check, complaints) = Default::default();
        let (me, tls, buffer) = (ensemble.me, ensemble.tls.clone(), ReadBuffer::new(READ_BYTES));
        let targets = Targets::new(me, entropy);
        Peers { me, tls, links, established, broken, targets, next_check, complaints, buffer }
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

    pub fn receive(
        &mut self,
        sequencer: &mut Sequencer,
        io: &mut impl Io<Socket = S>,
        now: Moment,
    ) {
        self.close_broken(sequencer, now);
        for key in 0..self.links.capacity() {
            if self.links.get(key).is_some_and(|link| link.stream.is_readable())
                && let Err(why) = self.read(key, sequencer, now)
            {
                self.close(key, &why, sequencer, now);
            }
        }
        if now >= self.next_check {
            self.next_check = now + CHECK_INTERVAL;
            self.check_links(now);
            self.close_broken(sequencer, now);
            self.dial_missing(sequencer.cluster(), io, now);
        }
    }

    pub fn accept(
        &mut self,
        socket: S,
        address: SocketAddr,
        io: &mut impl Io<Socket = S>,
        now: Moment,
    ) {
        let strangers = self.links.iter().filter(|(_, link)| link.party == Party::Stranger);
        let strangers: Vec<_> = strangers.map(|(key, link)| (link.heard_at, key)).collect();
        if let Some(&(_, oldest)) =
            strangers.iter().min().filter(|_| strangers.len() >= MAX_STRANGERS)
        {
            let peer = self.remove(oldest).address.ip();
            self.complain(
                format!("refused a peer at {peer}: too many have not said who they are"),
                now,
            );
        }
        let tls = self.tls.as_ref().map(|it| &it.tls);
        let stream = Stream::accepted(socket, tls, tls.is_some_and(|tls| tls.is_unified));
        if let Err(error) = self.add(Link::new(stream, address, Party::Stranger, now), io) {
            self.complain(format!("cannot take a connection from {}: {error}", address.ip()), now);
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

    fn read(&mut self, key: usize, sequencer: &mut Sequencer, now: Moment) -> Result<(), Broken> {
        self.links[key].read(&mut self.buffer, now)?;
        let proved = match self.links[key].party {
            Party::Stranger => self.answer_call(key, sequencer.cluster(), now)?,
            Party::Dialled(member, call) => self.hear_answer(key, member, call, sequencer, now)?,
            Party::Member(_) => None,
        };
        // A link is judged before it replaces another, so that a stranger cannot cut a member off.
        if let Some(member) = proved {
            self.links[key].party = Party::Member(member);
            tracing::info!("connected to server {member} at {}", self.links[key].address);
            self.established.insert(member, key).map(|replaced| self.remove(replaced));
            self.targets.link_up(member);
            sequencer.handle_link_up(member);
        }
        let link = &mut self.links[key];
        while let Party::Member(from) = link.party
            && let Some(message) = link.take_message()?
        {
            sequencer.handle_peer(from, message, now);
        }
        Ok(())
    }

    /// Checks what can be told from a preamble and a certificate.
    fn check(
        &self,
        key: usize,
        theirs: Preamble,
        cluster: Option<ClusterId>,
    ) -> Result<(), Broken> {
        let link = &self.links[key];
        theirs.check(link.member(), self.me, cluster).map_err(Broken::Refused)?;
        let listed = self.targets.endpoint(theirs.from);
        let listed = listed.filter(|_| self.tls.as_ref().is_some_and(|it| it.checks_hosts));
        listed.map_or(Ok(()), |endpoint| check_host(link, &endpoint.host).map_err(Broken::Refused))
    }

    /// Returns the caller, once it has proved to be at its listed address.
    fn answer_call(
        &mut self,
        key: usize,
        cluster: Option<ClusterId>,
        now: Moment,
    ) -> Result<Option<MemberId>, Broken> {
        let Some(theirs) = self.links[key].take_preamble().transpose() else { return Ok(None) };
        let caller = theirs.as_ref().map_or(self.me, |theirs| theirs.from);
        let answer = theirs.and_then(|theirs| {
            self.check(key, theirs, cluster)?;
            Ok(match theirs.purpose {
                Purpose::Call(call) => self.targets.answer(caller, call),
                Purpose::Answer(_) => Answer::Refused,
            })
        });
        // Even a caller that is refused gets an answer, so that its own log can say why.
        let purpose = Purpose::Answer(*answer.as_ref().unwrap_or(&Answer::Refused));
        Preamble { from: self.me, to: caller, cluster, purpose }.encode(self.links[key].output());
        self.links[key].flush(now)?;
        match answer? {
            Answer::Accepted => Ok(Some(caller)),
            Answer::CallingBack => {
                self.next_check = now;
                Err(Broken::Needless)
            }
            Answer::Unlisted => Err(Broken::Refused(format!(
                "it calls itself server {caller}, which neither the membership nor a voter's file \
                 lists; if it belongs here, add it with rkcli reconfig -add"
            ))),
            Answer::Refused => Err(Broken::Needless),
        }
    }

    fn hear_answer(
        &mut self,
        key: usize,
        member: MemberId,
        call: Call,
        sequencer: &mut Sequencer,
        now: Moment,
    ) -> Result<Option<MemberId>, Broken> {
        let Some(theirs) = self.links[key].take_preamble()? else { return Ok(None) };
        self.check(key, theirs, sequencer.cluster())?;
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
        if theirs.cluster.is_some() {
            sequencer.handle_kept_out(is_unlisted, now);
        }
        self.complain(complaint, now);
        Err(Broken::Needless)
    }

    fn close_broken(&mut self, sequencer: &mut Sequencer, now: Moment) {
        while let Some((key, why)) = self.broken.pop() {
            self.close(key, &why, sequencer, now);
        }
    }

    fn close(&mut self, key: usize, why: &Broken, sequencer: &mut Sequencer, now: Moment) {
        let Link { party, address, .. } = self.remove(key);
        match (party, why) {
            (Party::Member(member), _) => {
                tracing::warn!("lost the link to server {member}: {why}");
                self.established.remove(&member);
                self.targets.link_down(member, now);
                sequencer.handle_link_down(member, matches!(why, Broken::Lost(_)), now);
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

    fn dial_missing(
        &mut self,
        cluster: Option<ClusterId>,
        io: &mut impl Io<Socket = S>,
        now: Moment,
    ) {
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
            self.resolved(member, addresses, cluster, io, now);
        }
    }

    pub fn resolved(
        &mut self,
        member: MemberId,
        addresses: io::Result<Vec<SocketAddr>>,
        cluster: Option<ClusterId>,
        io: &mut impl Io<Socket = S>,
        now: Moment,
    ) {
        let Some(Attempt { endpoint, number, call }) = self.targets.attempt(member, now) else {
            return;
        };
        if self.established.contains_key(&member) && call.echo.is_none() {
            return;
        }
        let outcome = addresses.and_then(|all| {
            let address = *all.get(number % all.len().max(1)).ok_or(io::ErrorKind::NotFound)?;
            let tls = self.tls.as_ref().filter(|it| it.dials_with_it);
            let tunnel = tls.map(|it| it.tls.context.connect(address.ip())).transpose()?;
            let stream = Stream::dialled(io.connect(address)?, tunnel);
            let mut link = Link::new(stream, address, Party::Dialled(member, call), now);
            let purpose = Purpose::Call(call);
            Preamble { from: self.me, to: member, cluster, purpose }.encode(link.output());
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
