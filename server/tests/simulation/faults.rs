//! What goes wrong, and how it is put right.

use std::io::ErrorKind;

use fastrand::Rng;
use ringkeeper::report::status::Role;
use ringkeeper_protocol::Request;
use ringkeeper_storage::membership::{MemberId, participants};

use crate::client::{Client, Purpose};
use crate::network::{Packet, Party};
use crate::server::server_line;
use crate::world::{Event, MS, SECOND, Time, World};

const OUTAGE_DELAY: Time = 100 * MS;
/// Enough for a release to reach its server, and the grant to leave.
const RELEASE_DELAY: Time = 2 * MS;

/// The milder the faults, the more the checks demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Profile {
    /// Nothing goes wrong. Every reply and every event must be prompt, so no wake-up may be lost.
    Calm,
    /// One leader at a time is killed or stopped. No other server's client may be disconnected.
    Elections,
    /// Disks stall, cores lag and clients read slowly too. No live session may expire.
    Stalls,
    Chaos,
}

impl Profile {
    pub fn draw(rng: &mut Rng) -> Self {
        match rng.u8(..20) {
            0 => Profile::Calm,
            1 | 2 => Profile::Elections,
            3..7 => Profile::Stalls,
            _ => Profile::Chaos,
        }
    }
}

/// A fault that lasts until it is mended.
pub enum Fault {
    Partition(Vec<(usize, usize)>),
    Lag,
    FailingDisk(usize),
}

/// The milder profiles draw from the start of this list.
pub const NAMES: [&str; 25] = [
    "kill",
    "stop",
    "stalled disk",
    "slow core",
    "stuck core",
    "slow reader",
    "power cut",
    "power cut everywhere",
    "full disk",
    "freeze",
    "one-way partition",
    "isolation",
    "lag",
    "link reset",
    "client moves",
    "client dies",
    "lost release",
    "wipe",
    "corruption",
    "old disk",
    "old copy",
    "cluster moves",
    "wrong directory",
    "lost segment",
    "reconfig",
];

impl World {
    pub fn leader(&self) -> Option<usize> {
        self.servers.iter().position(|server| {
            let process = server.process.as_ref();
            process.is_some_and(|process| process.role(self.outside.now) == Some(Role::Leader))
        })
    }

    pub fn inject_fault(&mut self) {
        if !self.is_faulty {
            return;
        } else if self.profile == Profile::Calm {
            return self.slow_one_disk();
        }
        let (leader, rng) = (self.leader(), &mut self.outside.rng);
        let (choices, pause) = match self.profile {
            Profile::Calm | Profile::Elections => (2, rng.u64(2 * SECOND..3 * SECOND)),
            Profile::Stalls => (6, rng.u64(SECOND..3 * SECOND)),
            Profile::Chaos => (
                NAMES.len(),
                if rng.u8(..3) == 0 { rng.u64(..10 * MS) } else { rng.u64(..900 * MS) },
            ),
        };
        let name = NAMES[rng.usize(..choices)];
        let victim = leader.filter(|_| rng.bool() || self.profile == Profile::Elections);
        let victim = victim.unwrap_or_else(|| rng.usize(..self.servers.len()));
        let longest = [50 * MS, 700 * MS, 5 * SECOND][rng.usize(..3)];
        let lasting = rng.u64(
            ..if self.profile == Profile::Chaos || !matches!(name, "kill" | "stop") {
                longest
            } else {
                700 * MS
            },
        );
        tracing::info!("FAULT {name}: server {victim}, for {lasting} µs");
        if self.inflict(name, victim, lasting).is_some() {
            self.outside.history.count(name);
        }
        self.outside.after(pause, Event::NextFault);
    }

    /// No client may notice this while a majority is quick, whichever role that member has.
    fn slow_one_disk(&mut self) {
        if self.voters >= 3 && self.outside.history.audited.is_none() && self.leader().is_some() {
            self.servers[0].disk_stalled_until = self.outside.now + 500 * MS;
            self.outside.history.count("unnoticed stalls");
        }
        self.outside.after(700 * MS, Event::NextFault);
    }

    /// Returns `None` where the fault does not apply.
    fn inflict(&mut self, name: &str, victim: usize, lasting: Time) -> Option<()> {
        let (outside, count) = (&mut self.outside, self.servers.len());
        let (now, other) = (outside.now, (victim + outside.rng.usize(1..count.max(2))) % count);
        let client = self.clients.iter().filter(|client| !client.is_dead).map(|client| client.id);
        let client = outside.rng.choice(client.collect::<Vec<_>>())?;
        if matches!(name, "power cut" | "power cut everywhere" | "freeze") {
            outside.history.unwarned_until =
                outside.history.unwarned_until.max(now + lasting + 5 * SECOND);
        }
        let server = &mut self.servers[victim];
        match name {
            "kill" | "power cut" => server.kill(name == "power cut", lasting, outside),
            "stop" => server.begin_stop(outside),
            "stalled disk" => server.disk_stalled_until = now + lasting * 2,
            "slow core" => server.process.as_mut()?.slow_down(now + lasting * 2, &mut outside.rng),
            "stuck core" => server.process.as_mut()?.stick(now + lasting * 2, &mut outside.rng),
            "slow reader" => {
                let reader = outside.history.queue.holder().unwrap_or(client);
                outside.network.slow_until.insert(reader, now + lasting * 2);
                self.clients[reader].ask_for_much(outside);
            }
            // Slow disks first, so that much is acknowledged while some are behind.
            "power cut everywhere" => {
                let slow =
                    self.servers.iter_mut().enumerate().filter(|(index, _)| *index != victim);
                slow.filter(|_| outside.rng.u8(..4) != 0)
                    .for_each(|(_, one)| one.disk_stalled_until = now + OUTAGE_DELAY);
                outside.after(OUTAGE_DELAY - 1, Event::Outage);
            }
            "full disk" => {
                server.disk.fail_after(outside.rng.u32(..12), ErrorKind::StorageFull);
                outside.after(lasting, Event::Mend(Fault::FailingDisk(victim)));
            }
            "freeze" => server.frozen_until = now + lasting,
            "one-way partition" => {
                let is_outward = outside.rng.bool();
                let others = (0..count).filter(|&one| one == other || outside.rng.bool());
                let pairs = others
                    .map(|one| if is_outward { (victim, one) } else { (one, victim) })
                    .collect();
                self.partition(pairs, lasting);
            }
            "isolation" => self.partition(
                (0..count).flat_map(|one| [(victim, one), (one, victim)]).collect(),
                lasting,
            ),
            "lag" => {
                outside.network.lag = outside.rng.u64(..250 * MS);
                outside.after(lasting, Event::Mend(Fault::Lag));
            }
            "link reset" => {
                let is_link =
                    |&wire: &usize| outside.network.wires[wire].to == Party::Server(other);
                let wire = server.process.as_ref()?.kernel.borrow().wires().find(is_link)?;
                server.receive(wire ^ 1, Packet::End, outside);
            }
            "client moves" => self.clients[client].abandon_connection(outside),
            "client dies" => {
                self.clients[client].abandon_connection(outside);
                self.clients[client].is_dead = true;
                outside.history.live_sessions.remove(&self.clients[client].session());
                self.clients.push(Client::new(self.clients.len(), count, outside));
            }
            "lost release" => self.lose_release(lasting)?,
            "wipe" | "corruption" => self.destroy_data(victim, name == "wipe", lasting)?,
            // Only a peer can tell an old disk, and those of its time may have left since.
            "old disk" if self.roll.is_some() => return None,
            // So that there is one next time.
            "old disk" if self.servers.iter().all(|server| server.old_disk.is_none()) => {
                return self.destroy_data(victim, true, lasting).and(None);
            }
            "old disk" => self.put_back_disk(lasting)?,
            "old copy" => self.put_back_copy(victim, lasting)?,
            "cluster moves" => self.move_cluster()?,
            "wrong directory" => self.start_on_wrong_directory()?,
            "lost segment" => self.lose_segment(victim)?,
            _ if self.roll.is_some() => return None,
            _ => self.reconfigure(client, victim, other)?,
        }
        Some(())
    }

    /// The holder releases the lock, and its server dies before the delete can commit.
    fn lose_release(&mut self, lasting: Time) -> Option<()> {
        let (holder, leader) = (self.outside.history.queue.holder()?, self.leader());
        let victim = self.clients[holder].server;
        let is_cut_off = |&other: &usize| leader.is_none_or(|it| it == victim || it == other);
        let pairs = (0..self.servers.len()).filter(is_cut_off).map(|other| (victim, other));
        self.partition(pairs.collect(), lasting);
        self.servers[victim].disk_stalled_until = self.outside.now + RELEASE_DELAY + 1;
        self.clients[holder].use_lock(&mut self.outside);
        self.outside.after(RELEASE_DELAY, Event::Crash(victim));
        Some(())
    }

    /// A standalone server has written the delete, and only a power cut can lose that.
    pub fn crash(&mut self, victim: usize) {
        let (cuts_power, outside) = (self.servers.len() == 1, &mut self.outside);
        if cuts_power {
            outside.history.unwarned_until =
                outside.history.unwarned_until.max(outside.now + 6 * SECOND);
        }
        self.servers[victim].kill(cuts_power, outside.rng.u64(..SECOND), outside);
    }

    pub fn cut_all_power(&mut self) {
        for server in &mut self.servers {
            server.kill(true, self.outside.rng.u64(..SECOND), &mut self.outside);
        }
    }

    fn partition(&mut self, pairs: Vec<(usize, usize)>, lasting: Time) {
        self.outside.network.blocked.extend(&pairs);
        self.outside.after(lasting, Event::Mend(Fault::Partition(pairs)));
    }

    fn destroy_data(&mut self, victim: usize, is_wipe: bool, lasting: Time) -> Option<()> {
        self.may_lose_data().then_some(())?;
        let server = &mut self.servers[victim];
        server.kill(false, lasting / 8, &mut self.outside);
        server.is_recovered = false;
        if is_wipe {
            server.replace_disk();
            return Some(());
        }
        let files = server.files();
        let segments = files.segments().unwrap().into_iter().map(|id| files.segment(id));
        let snapshots = files.snapshots().unwrap().into_iter().map(|index| files.snapshot(index));
        for path in segments.chain(snapshots).filter(|_| self.outside.rng.bool()) {
            server.disk.tamper(&path, |bytes| {
                bytes.iter_mut().skip(20).take(1).for_each(|byte| *byte ^= 1)
            });
        }
        Some(())
    }

    /// Adds, removes, replaces or demotes a member, keeping three voters.
    fn reconfigure(&mut self, client: usize, a: usize, b: usize) -> Option<()> {
        let membership =
            self.servers[self.leader()?].process.as_ref()?.sequencer().state().membership();
        let voters = Vec::from_iter(participants(&membership.members));
        let votes = |index: usize| voters.contains(&MemberId(index as u64));
        let line = |index, is_observer| {
            let (key, value) = server_line(index, is_observer);
            format!("{key}={value}")
        };
        let outsider = (0..self.servers.len()).find(|&index| !votes(index));
        let (joining, leaving) = match (outsider, self.outside.rng.bool()) {
            (Some(outsider), true) => (line(outsider, false), String::new()),
            (Some(outsider), false) if votes(a) => (line(outsider, false), a.to_string()),
            (None, true) if voters.len() > 3 => (line(b, true), String::new()),
            (None, false) if voters.len() > 3 => (String::new(), a.to_string()),
            _ => return None,
        };
        self.is_stranger_invited |= outsider == self.stranger;
        let (joining, leaving) = (Some(joining.into()), Some(leaving.into()));
        let request = Request::Reconfig {
            joining,
            leaving,
            new_members: None,
            from_config: membership.version,
        };
        self.clients[client].ask(Purpose::Reconfig, &request, &mut self.outside);
        Some(())
    }

    pub fn mend(&mut self, fault: Fault) {
        match fault {
            Fault::Lag => self.outside.network.lag = 0,
            Fault::FailingDisk(index) => self.servers[index].disk.stop_failing(),
            Fault::Partition(pairs) => {
                self.outside.network.blocked.retain(|pair| !pairs.contains(pair));
                (0..self.outside.network.wires.len()).for_each(|wire| self.release(wire));
            }
        }
    }

    pub fn stop_faults(&mut self) {
        tracing::info!("FAULTS END");
        self.is_faulty = false;
        self.mend(Fault::Lag);
        self.mend(Fault::Partition(self.outside.network.blocked.iter().copied().collect()));
        self.finish_roll();
        for server in &mut self.servers {
            server.disk.stop_failing();
            (server.frozen_until, server.disk_stalled_until, server.down_until) = (0, 0, 0);
            server.wake(0, &mut self.outside);
            server.start(&mut self.outside);
        }
    }
}
