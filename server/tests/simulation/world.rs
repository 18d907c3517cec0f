//! The virtual clock, and the order of everything that happens.

use std::cell::Cell;
use std::collections::BTreeMap;

use fastrand::Rng;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use crate::client::Client;
use crate::edits::{self, Roll};
use crate::faults::{Fault, Profile};
use crate::history::{History, Tally};
use crate::network::{Network, Packet};
use crate::server::{Server, Settings};
use crate::takeover;

/// Microseconds since the simulation began.
pub type Time = u64;
pub const MS: Time = 1000;
pub const SECOND: Time = 1000 * MS;

pub const FAULTY_PERIOD: Time = 8 * SECOND;
/// Covers a link's timeout, an election, a snapshot and a dead session's expiry, several times.
const RECOVERY_LIMIT: Time = 40 * SECOND;
const CLIENTS: usize = 5;
/// A run writes several times as much.
const SMALL_DISK_BYTES: u64 = 4 << 20;

thread_local!(static LOG_TIME: Cell<Time> = const { Cell::new(0) });

/// Stamps the servers' logs with the simulation's clock.
pub struct VirtualTime;

impl FormatTime for VirtualTime {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        write!(out, "{:10.6}", LOG_TIME.get() as f64 / SECOND as f64)
    }
}

/// Something that is due at a certain time.
pub enum Event {
    Start(usize),
    Turn(usize),
    Arrive { wire: usize, packet: Packet },
    Client(usize),
    NextFault,
    Edit,
    Outage,
    Crash(usize),
    Mend(Fault),
}

/// What servers and clients may touch besides themselves.
pub struct Outside {
    pub now: Time,
    pub rng: Rng,
    pub network: Network,
    pub history: History,
    events: BTreeMap<(Time, u64), Event>,
    scheduled: u64,
}

impl Outside {
    pub fn at(&mut self, time: Time, event: Event) {
        self.scheduled += 1;
        self.events.insert((time.max(self.now), self.scheduled), event);
    }

    pub fn after(&mut self, delay: Time, event: Event) {
        self.at(self.now + delay, event);
    }

    /// Mostly near `usual`, and now and then far more, unless all is calm.
    pub fn delay(&mut self, usual: Time) -> Time {
        let scale =
            if self.rng.u8(..50) == 0 && self.history.profile != Profile::Calm { 30 } else { 2 };
        self.rng.u64(usual / 4..usual * scale)
    }
}

/// One seed's servers, clients and faults.
pub struct World {
    pub outside: Outside,
    pub profile: Profile,
    pub servers: Vec<Server>,
    pub clients: Vec<Client>,
    pub voters: usize,
    /// A server that only its own file lists.
    pub stranger: Option<usize>,
    /// Whether a reconfig has been asked to add it.
    pub is_stranger_invited: bool,
    /// Where the files change the members, and not reconfig.
    pub roll: Option<Roll>,
    /// The nodes that a ZooKeeper ensemble had committed on these disks.
    pub inherited: Vec<String>,
    pub is_faulty: bool,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let profile = Profile::draw(&mut rng);
        let voters = rng.choice([1, 3, 3, 3, 3, 3, 3, 5, 5]).unwrap_or(3);
        let mut count = voters + usize::from(voters == 3 && rng.bool());
        let mut settings = Settings::draw(profile, &mut rng);
        let roll = (seed % 5 == 3 && profile >= Profile::Stalls).then(|| Roll::new(voters));
        (settings.is_audited, settings.has_reconfig) = (seed % 3 == 1, roll.is_none());
        if roll.is_some() {
            count = edits::SERVERS;
        }
        tracing::info!("{profile:?} with {voters} voters of {count} servers, and {settings:?}");
        let capacity = (seed % 4 == 2 && profile != Profile::Calm).then_some(SMALL_DISK_BYTES);
        let may_have_stranger = count > voters && profile == Profile::Chaos && roll.is_none();
        let stranger = (may_have_stranger && rng.bool()).then_some(voters);
        let server = |index| {
            let (voters, count) = match () {
                _ if stranger.is_none() && roll.is_none() => (voters, count),
                _ if index >= voters => (count, count),
                _ => (voters, voters),
            };
            Server::new(index, voters, count, settings.clone()).with_capacity(capacity)
        };
        let servers = Vec::from_iter((0..count).map(server));
        let is_takeover = seed % 7 == 3 && voters > 1;
        let inherited = if is_takeover {
            takeover::leave_data(&servers[..voters], &mut rng)
        } else {
            Vec::new()
        };
        let (network, history) = (Network::default(), History::new(profile, settings.is_audited));
        let mut outside =
            Outside { now: 0, rng, network, history, events: BTreeMap::new(), scheduled: 0 };
        let is_rolled_in = is_takeover && profile == Profile::Chaos && outside.rng.bool();
        for index in 0..count {
            let delay = outside.rng.u64(..if is_rolled_in { 3 * SECOND } else { 200 * MS });
            outside.after(delay, Event::Start(index));
        }
        if is_takeover {
            outside.history.count("takeovers");
        }
        if roll.is_some() {
            outside.at(SECOND, Event::Edit);
        }
        let first_fault =
            if profile == Profile::Chaos { outside.rng.u64(..1500 * MS) } else { 2 * SECOND };
        outside.at(first_fault, Event::NextFault);
        let clients = (0..CLIENTS).map(|id| Client::new(id, count, &mut outside)).collect();
        World {
            outside,
            profile,
            servers,
            clients,
            voters,
            stranger,
            is_stranger_invited: false,
            roll,
            inherited,
            is_faulty: true,
        }
    }

    pub fn run(mut self) -> Tally {
        self.run_until(FAULTY_PERIOD);
        self.stop_faults();
        let calm_since = self.outside.now;
        self.await_condition(|world| world.lacking_progress(calm_since));
        self.clients.iter_mut().for_each(|client| client.is_finishing = true);
        self.await_condition(World::lacking_agreement);
        self.check_outcome();
        self.outside.history.tally.insert("events", self.outside.scheduled);
        self.outside.history.tally.insert("trace", self.outside.network.trace.into());
        self.outside.history.tally
    }

    fn await_condition(&mut self, lacking: impl Fn(&World) -> Option<String>) {
        let limit = self.outside.now + RECOVERY_LIMIT;
        while let Some(what) = lacking(self) {
            assert!(self.outside.now < limit, "long after the faults stopped, {what}");
            self.run_until(self.outside.now + 50 * MS);
        }
    }

    fn run_until(&mut self, end: Time) {
        while let Some(next) = self.outside.events.first_entry().filter(|next| next.key().0 <= end)
        {
            let ((time, _), event) = next.remove_entry();
            self.outside.now = time;
            LOG_TIME.set(time);
            match event {
                Event::Start(index) => self.servers[index].start(&mut self.outside),
                Event::Turn(index) => self.servers[index].turn(&mut self.outside),
                Event::Arrive { wire, packet } => self.arrive(wire, packet),
                Event::Client(id) => self.clients[id].act(&mut self.outside),
                Event::NextFault => self.inject_fault(),
                Event::Edit => self.edit_a_file(),
                Event::Outage => self.cut_all_power(),
                Event::Crash(index) => self.crash(index),
                Event::Mend(fault) => self.mend(fault),
            }
        }
        self.outside.now = end;
    }
}
