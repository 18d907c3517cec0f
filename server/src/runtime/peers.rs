//! Keeping one link to each other member.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use ringkeeper_storage::membership::{ClusterId, Endpoint, MemberId};
use slab::Slab;

use super::hub::{Control, Hub, LEADER_CORE};
use super::link::{Broken, Link};
use super::preamble::{Answer, Call, Preamble, Purpose};
use super::targets::{Attempt, Targets};
use super::transport::Transport;
use crate::config::{Config, PeerTls};
use crate::sequencer::Sequencer;
use crate::sequencer::peer_message::PeerMessage;
use crate::time::{Moment, millis};

const LISTENER: Token = Token(usize::MAX - 2);
/// Above every client's token.
const FIRST_LINK: usize = 1 << 30;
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

pub struct Peers {
    me: MemberId,
    tls: Option<PeerTls>,
    listener: TcpListener,
    has_callers: bool,
    links: Slab<Link>,
    established: BTreeMap<MemberId, usize>,
    broken: Vec<(usize, Broken)>,
    targets: Targets,
    next_check: Moment,
    complaints: BTreeMap<String, Moment>,
    buffer: Box<[u8]>,
    hub: Arc<Hub>,
}

impl Peers {
    pub fn new(listener: TcpListener, config: &Config, hub: Arc<Hub>) -> Self {
        let (links, established, broken, complaints) = Default::default();
        let (buffer, next_check) = (vec![0; READ_BYTES].into(), Moment::START);
        Peers {
            me: config.me(),
            tls: config.ensemble.as_ref().and_then(|ensemble| ensemble.tls.clone()),
            listener,
            has_callers: true,
            links,
            established,
            broken,
            targets: Targets::new(config.me()),
            next_check,
            complaints,
            buffer,
            hub,
        }
    }

    pub fn register(&mut self, registry: &Registry) -> io::Result<()> {
        registry.register(&mut self.listener, LISTENER, Interest::READABLE)
    }

    pub fn takes(&mut self, event: &Event) -> bool {
        self.has_callers |= event.token() == LISTENER;
        let Some(key) = event.token().0.checked_sub(FIRST_LINK) else { return false };
        if let Some(link) = self.links.get_mut(key) {
            link.is_ending |= event.is_read_closed() || event.is_error();
            link.is_readable |= event.is_readable() || link.is_ending;
            link.is_blocked &= !event.is_writable();
        }
        true
    }

    pub fn deadline(&self) -> Moment {
        let has_work = self.has_callers
            || !self.broken.is_empty()
            || self.links.iter().any(|(_, link)| link.is_readable);
        if has_work { Moment::START } else { self.next_check }
    }

    pub fn dial(&mut self, members: Vec<(MemberId, Endpoint)>, now: Moment) {
        self.targets.list(members, now);
    }

    pub fn send(&mut self, to: MemberId, message: &PeerMessage) {
        self.established.get(&to).into_iter().for_each(|&key| self.links[key].put_message(message));
    }

    /// One write a link, however many messages were queued.
    pub fn flush(&mut self, now: Moment) {
        self.broken.extend(
            self.links.iter_mut().filter_map(|(key, link)| Some((key, link.flush(now).err()?))),
        );
    }

    pub fn receive(&mut self, sequencer: &mut Sequencer, registry: &Registry, now: Moment) {
        for (key, why) in std::mem::take(&mut self.broken) {
            self.close(key, &why, sequencer, now);
        }
        self.accept(sequencer, registry, now);
        for key in 0..self.links.capacity() {
            if self.links.get(key).is_some_and(|link| link.is_readable)
                && let Err(why) = self.read(key, sequencer, now)
            {
                self.close(key, &why, sequencer, now);
            }
        }
        if now >= self.next_check {
            self.next_check = now + CHECK_INTERVAL;
            self.check_links(sequencer, now);
            self.dial_missing(sequencer.cluster(), registry, now);
        }
    }

    fn accept(&mut self, sequencer: &mut Sequencer, registry: &Registry, now: Moment) {
        if !std::mem::take(&mut self.has_callers) {
            return;
        }
        let Ok((stream, address)) = self.listener.accept() else { return };
        self.has_callers = true;
        let strangers = self.links.iter().filter(|(_, link)| link.member.is_none());
        let strangers: Vec<_> = strangers.map(|(key, link)| (link.heard_at, key)).collect();
        if let Some(&(_, oldest)) =
            strangers.iter().min().filter(|_| strangers.len() >= MAX_STRANGERS)
        {
            let why = Broken::Refused("too many connections have not said who they are".into());
            self.close(oldest, &why, sequencer, now);
        }
        let tls = self.tls.as_ref().map(|it| &it.tls);
        let transport = Transport::expecting(tls, tls.is_some_and(|tls| tls.is_unified));
        if let Err(error) = self.add(Link::new(stream, transport, address, None, now), registry) {
            self.complain(format!("cannot take a connection from {}: {error}", address.ip()), now);
        }
    }

    fn add(&mut self, mut link: Link, registry: &Registry) -> io::Result<()> {
        link.stream.set_nodelay(true)?;
        let token = Token(FIRST_LINK + self.links.vacant_key());
        registry.register(&mut link.stream, token, Interest::READABLE | Interest::WRITABLE)?;
        self.links.insert(link);
        Ok(())
    }

    fn read(&mut self, key: usize, sequencer: &mut Sequencer, now: Moment) -> Result<(), Broken> {
        self.links[key].read(&mut self.buffer, now)?;
        if !self.links[key].is_established {
            self.establish(key, sequencer, now)?;
        }
        let link = &mut self.links[key];
        while let Some(from) = link.member.filter(|_| link.is_established)
            && let Some(message) = link.take_message()?
        {
            sequencer.handle_peer(from, message, now);
        }
        Ok(())
    }

    /// A link is judged before it replaces another, so that a stranger cannot cut a member off.
    fn establish(
        &mut self,
        key: usize,
        sequencer: &mut Sequencer,
        now: Moment,
    ) -> Result<(), Broken> {
        let member = match self.links[key].member.zip(self.links[key].call) {
            Some((member, call)) => self.hear_answer(key, member, call, sequencer, now)?,
            None => self.answer_call(key, sequencer.cluster(), now)?,
        };
        let Some(member) = member else { return Ok(()) };
        let link = &mut self.links[key];
        (link.member, link.is_established) = (Some(member), true);
        tracing::info!("connected to server {member} at {}", link.address);
        if let Some(replaced) = self.established.insert(member, key) {
            self.links.remove(replaced);
        }
        self.targets.link_up(member);
        sequencer.handle_link_up(member);
        Ok(())
    }

    /// Checks what can be told from a preamble and a certificate.
    fn check(
        &mut self,
        key: usize,
        theirs: Preamble,
        cluster: Option<ClusterId>,
    ) -> Result<(), Broken> {
        let link = &mut self.links[key];
        theirs.check(link.member, self.me, cluster).map_err(Broken::Refused)?;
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
        self.links[key].put_preamble(Preamble { from: self.me, to: caller, cluster, purpose });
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

    fn close(&mut self, key: usize, why: &Broken, sequencer: &mut Sequencer, now: Moment) {
        let Some(link) = self.links.try_remove(key) else { return };
        match (link.member.filter(|_| link.is_established), why) {
            (Some(member), _) => {
                tracing::warn!("lost the link to server {member}: {why}");
                self.established.remove(&member);
                self.targets.link_down(member, now);
                sequencer.handle_link_down(member, matches!(why, Broken::Io(_)), now);
            }
            (None, Broken::Needless) => {}
            (None, Broken::Refused(_)) => {
                self.complain(format!("refused a peer at {}: {why}", link.address.ip()), now)
            }
            (None, Broken::Io(_)) => {
                if let Some(member) = link.member {
                    self.complain(
                        format!("cannot reach server {member} at {}: {why}", link.address),
                        now,
                    );
                }
            }
        }
    }

    fn check_links(&mut self, sequencer: &mut Sequencer, now: Moment) {
        let mut ending = Vec::new();
        for (key, link) in &mut self.links {
            if link.is_established && !link.is_blocked && now - link.sent_at >= KEEP_ALIVE_INTERVAL
            {
                link.put_keep_alive();
            }
            if link.member.is_none_or(|member| self.targets.endpoint(member).is_some()) {
                link.listed_at = now;
            }
            if now - link.heard_at > SILENCE_LIMIT {
                ending.push((key, "nothing was heard from it for 3 s"));
            } else if now - link.listed_at > UNLISTED_LIMIT {
                ending.push((key, "it has left the membership, and no voter's file lists it"));
            }
        }
        for (key, why) in ending {
            self.close(key, &Broken::Refused(why.into()), sequencer, now);
        }
    }

    fn dial_missing(&mut self, cluster: Option<ClusterId>, registry: &Registry, now: Moment) {
        let calls_to = |member| {
            let links = self.links.iter().map(|(_, link)| link);
            let unanswered =
                links.filter(|link| link.member == Some(member) && !link.is_established);
            unanswered.filter_map(|link| link.call).collect()
        };
        let due = self.targets.take_due(calls_to, |id| self.established.contains_key(&id), now);
        for (member, Endpoint { host, port }) in due {
            let addresses = match host.parse::<IpAddr>() {
                Ok(address) => Ok(vec![(address, port).into()]),
                Err(_) => match self.resolve(member, host, port) {
                    Ok(()) => continue,
                    Err(error) => Err(error),
                },
            };
            self.resolved(member, addresses, cluster, registry, now);
        }
    }

    /// Afresh for every attempt, since a member may have moved, and on a thread, since it may hang.
    fn resolve(&self, member: MemberId, host: String, port: u16) -> io::Result<()> {
        let hub = Arc::clone(&self.hub);
        std::thread::Builder::new().name("resolver".into()).spawn(move || {
            let addresses = (host, port).to_socket_addrs().map(Iterator::collect);
            hub.mailboxes[LEADER_CORE].send(Control::Resolved { member, addresses });
        })?;
        Ok(())
    }

    pub fn resolved(
        &mut self,
        member: MemberId,
        addresses: io::Result<Vec<SocketAddr>>,
        cluster: Option<ClusterId>,
        registry: &Registry,
        now: Moment,
    ) {
        let Some(Attempt { endpoint, number, call }) = self.targets.attempt(member, now) else {
            return;
        };
        if self.established.contains_key(&member) && call.echo.is_none() {
            return;
        }
        let outcome = addresses.and_then(|addresses| {
            let address =
                *addresses.get(number % addresses.len().max(1)).ok_or(io::ErrorKind::NotFound)?;
            let transport = match self.tls.as_ref().filter(|it| it.dials_with_it) {
                Some(it) => Transport::Secure(it.tls.context.connect(address.ip())?.into()),
                None => Transport::Plain,
            };
            let mut link = Link::new(
                TcpStream::connect(address)?,
                transport,
                address,
                Some((member, call)),
                now,
            );
            let purpose = Purpose::Call(call);
            link.put_preamble(Preamble { from: self.me, to: member, cluster, purpose });
            self.add(link, registry)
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

fn check_host(link: &mut Link, listed: &str) -> Result<(), String> {
    let address = link.address.ip().to_canonical().to_string();
    match link.transport.tunnel().and_then(|tunnel| tunnel.peer()) {
        Some(peer) if !peer.is_host(listed) && !peer.is_host(&address) => Err(format!(
            "its certificate is for {:?}, and not for {listed}; issue it for the host in its \
             server.N line, or set ssl.quorum.hostnameVerification=false",
            peer.hosts
        )),
        _ => Ok(()),
    }
}
