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
use super::link::{Broken, Link, Preamble};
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
const REDIAL_INTERVAL: Duration = millis(100);
/// The member with the higher id dials first. The other does too after this long, because a
/// member that is about to be added is not yet known to the rest.
const LOWER_ID_DELAY: Duration = millis(700);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
const MAX_COMPLAINTS_PER_INTERVAL: usize = 16;

struct Target {
    endpoint: Endpoint,
    next_attempt: Moment,
    /// Picks among a name's addresses, so that each gets its turn.
    attempts: usize,
    is_resolving: bool,
}

pub struct Peers {
    me: MemberId,
    tls: Option<PeerTls>,
    listener: TcpListener,
    has_callers: bool,
    links: Slab<Link>,
    established: BTreeMap<MemberId, usize>,
    broken: Vec<(usize, Broken)>,
    targets: BTreeMap<MemberId, Target>,
    next_check: Moment,
    complaints: BTreeMap<String, Moment>,
    buffer: Box<[u8]>,
    hub: Arc<Hub>,
}

fn first_delay(me: MemberId, member: MemberId) -> Duration {
    if me > member { Duration::ZERO } else { LOWER_ID_DELAY }
}

impl Peers {
    pub fn new(listener: TcpListener, config: &Config, hub: Arc<Hub>) -> Self {
        let (links, established, broken, targets, complaints) = Default::default();
        let (buffer, next_check) = (vec![0; READ_BYTES].into(), Moment::START);
        Peers {
            me: config.me(),
            tls: config.ensemble.as_ref().and_then(|ensemble| ensemble.tls.clone()),
            listener,
            has_callers: true,
            links,
            established,
            broken,
            targets,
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
        self.targets.retain(|id, target| members.contains(&(*id, target.endpoint.clone())));
        for (id, endpoint) in members {
            let next_attempt = now + first_delay(self.me, id);
            self.targets.entry(id).or_insert(Target {
                endpoint,
                next_attempt,
                attempts: 0,
                is_resolving: false,
            });
        }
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
        let (link, me, cluster) = (&mut self.links[key], self.me, sequencer.cluster());
        let theirs = link.take_preamble();
        if link.member.is_none() && !matches!(theirs, Ok(None)) {
            // Even a caller that is refused gets an answer, so that its own log can say why.
            let to =
                theirs.as_ref().ok().and_then(|theirs| Some(theirs.as_ref()?.from)).unwrap_or(me);
            link.put_preamble(Preamble { from: me, to, cluster });
            link.flush(now)?;
        }
        let Some(theirs) = theirs? else { return Ok(()) };
        judge(theirs, link.member, me, cluster).map_err(Broken::Refused)?;
        // A member that is about to be added is in no list yet, so it has no host to be held to.
        if let Some(target) = self.targets.get(&theirs.from)
            && self.tls.as_ref().is_some_and(|it| it.checks_hosts)
        {
            check_host(link, &target.endpoint.host).map_err(Broken::Refused)?;
        }
        (link.member, link.is_established) = (Some(theirs.from), true);
        tracing::info!("connected to server {} at {}", theirs.from, link.address);
        if let Some(replaced) = self.established.insert(theirs.from, key) {
            self.links.remove(replaced);
        }
        sequencer.handle_link_up(theirs.from);
        Ok(())
    }

    fn close(&mut self, key: usize, why: &Broken, sequencer: &mut Sequencer, now: Moment) {
        let Some(link) = self.links.try_remove(key) else { return };
        match (link.member.filter(|_| link.is_established), why) {
            (Some(member), _) => {
                tracing::warn!("lost the link to server {member}: {why}");
                self.established.remove(&member);
                if let Some(target) = self.targets.get_mut(&member) {
                    target.next_attempt = now + first_delay(self.me, member);
                }
                sequencer.handle_link_down(member, matches!(why, Broken::Io(_)), now);
            }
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
        let mut silent = Vec::new();
        for (key, link) in &mut self.links {
            if link.is_established && !link.is_blocked && now - link.sent_at >= KEEP_ALIVE_INTERVAL
            {
                link.put_keep_alive();
            }
            silent.extend((now - link.heard_at > SILENCE_LIMIT).then_some(key));
        }
        let why = Broken::Refused("nothing was heard from it for 3 s".into());
        silent.into_iter().for_each(|key| self.close(key, &why, sequencer, now));
    }

    fn dial_missing(&mut self, cluster: Option<ClusterId>, registry: &Registry, now: Moment) {
        let is_due = |(id, target): &(&MemberId, &Target)| {
            now >= target.next_attempt
                && !target.is_resolving
                && self.links.iter().all(|(_, link)| link.member != Some(**id))
        };
        let due: Vec<_> = self
            .targets
            .iter()
            .filter(is_due)
            .map(|(id, target)| (*id, target.endpoint.clone()))
            .collect();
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
    fn resolve(&mut self, member: MemberId, host: String, port: u16) -> io::Result<()> {
        let hub = Arc::clone(&self.hub);
        std::thread::Builder::new().name("resolver".into()).spawn(move || {
            let addresses = (host, port).to_socket_addrs().map(Iterator::collect);
            hub.mailboxes[LEADER_CORE].send(Control::Resolved { member, addresses });
        })?;
        self.targets.entry(member).and_modify(|target| target.is_resolving = true);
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
        let Some(target) = self.targets.get_mut(&member) else { return };
        (target.is_resolving, target.attempts) = (false, target.attempts + 1);
        target.next_attempt = now + REDIAL_INTERVAL.max(first_delay(self.me, member));
        let (attempts, endpoint) = (target.attempts, target.endpoint.clone());
        if self.established.contains_key(&member) {
            return;
        }
        let outcome = addresses.and_then(|addresses| {
            let address =
                *addresses.get(attempts % addresses.len().max(1)).ok_or(io::ErrorKind::NotFound)?;
            let transport = match self.tls.as_ref().filter(|it| it.dials_with_it) {
                Some(it) => Transport::Secure(it.tls.context.connect(address.ip())?.into()),
                None => Transport::Plain,
            };
            let mut link =
                Link::new(TcpStream::connect(address)?, transport, address, Some(member), now);
            link.put_preamble(Preamble { from: self.me, to: member, cluster });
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

fn judge(
    theirs: Preamble,
    dialled: Option<MemberId>,
    me: MemberId,
    cluster: Option<ClusterId>,
) -> Result<(), String> {
    let Preamble { from, to, .. } = theirs;
    let remedy = "correct myid or the server.N lines";
    match (theirs.cluster, cluster) {
        _ if from == me => Err(format!("it is server {me} too; {remedy}")),
        _ if dialled.is_some_and(|member| member != from) => {
            Err(format!("it is server {from}, not the one listed at that address; {remedy}"))
        }
        _ if to != me => Err(format!("server {from} takes this server for server {to}; {remedy}")),
        (Some(theirs), Some(ours)) if theirs != ours => Err(format!(
            "server {from} holds the data of another cluster, {theirs}, and this is cluster {ours}; \
             point the wrong one's dataDir at the right data, or empty it so that it joins afresh"
        )),
        _ => Ok(()),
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
