//! One simulated machine: a disk, and a process that drives the real logic as the runtime does.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use rand::SeedableRng;
use rand::rngs::StdRng;
use ringkeeper::config::{Config, Properties};
use ringkeeper::sequencer::{Done, Effect, Job, Sequencer};
use ringkeeper::shard::{Seed, Shard};
use ringkeeper::startup::{self, StartError};
use ringkeeper::time::Moment;
use ringkeeper_storage::command::Switches;
use ringkeeper_storage::disk::{Disk, MemoryDisk};
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::GroupWrite;
use ringkeeper_storage::membership::MemberId;
use ringkeeper_storage::{StoreError, archive};

use crate::core::Core;
use crate::faults::Profile;
use crate::network::{Packet, Party};
use crate::slips::delete_newest_segment;
use crate::world::{Event, MS, Outside, SECOND, Time};

const SHARDS: usize = 2;
const WALL_CLOCK_START_MS: i64 = 1_700_000_000_000;

pub struct Server {
    pub index: usize,
    pub config: Config,
    pub disk: MemoryDisk,
    capacity_bytes: Option<u64>,
    pub old_disk: Option<MemoryDisk>,
    pub old_copy: Option<MemoryDisk>,
    pub is_about_to_lose_segment: bool,
    pub process: Option<Process>,
    pub frozen_until: Time,
    pub disk_stalled_until: Time,
    /// Whether it has caught up since its disk was last emptied or exchanged.
    pub is_recovered: bool,
    /// Kept down on purpose until then.
    pub down_until: Time,
}

pub struct Process {
    pub sequencer: Sequencer,
    pub cores: Vec<Core>,
    started_at: Time,
    wall_offset_ms: i64,
    inbox: VecDeque<(usize, Packet)>,
    next_turn: Time,
    /// The second shard runs only now and then, as one on another core may.
    second_shard_at: Time,
    /// The wire to each peer, and whom the sequencer wants dialled.
    links: BTreeMap<usize, usize>,
    targets: Vec<usize>,
    flush: Option<(Time, GroupWrite)>,
    jobs: [VecDeque<(Time, Job)>; 2],
    /// Audit lines that are lost if the process ends before then.
    audit: Option<(Time, String)>,
}

pub fn server_line(index: usize, is_observer: bool) -> (String, String) {
    let role = if is_observer { "observer" } else { "participant" };
    (
        format!("server.{index}"),
        format!("127.0.0.1:{}:{}:{role};{}", 2800 + index, 3800 + index, 2181 + index),
    )
}

impl Server {
    pub fn draw_settings(profile: Profile, rng: &mut Rng) -> Vec<(&'static str, u64)> {
        let mut any = |values: [u64; 3]| values[rng.usize(..3)];
        vec![
            ("snapCount", any([30, 200, 100_000])),
            // Installing a snapshot disconnects a member's clients, which that profile forbids.
            (
                "catchUpLogInKb",
                if profile == Profile::Elections { 65_536 } else { any([0, 8, 65_536]) },
            ),
            ("globalOutstandingLimit", any([2, 1000, 1000])),
            ("preAllocSize", any([64, 256, 256])),
        ]
    }

    /// Server ids start at 0, which `raft` itself does not allow.
    pub fn new(index: usize, voters: usize, count: usize, settings: &[(&str, u64)]) -> Self {
        let fixed = format!(
            "clientPort={}\ncores={SHARDS}\ntickTime=500\nreconfigEnabled=true\nskipACL=yes",
            2181 + index
        );
        let mut given = Properties::parse(fixed.as_bytes(), "simulation").unwrap();
        let myid_dir = tempfile::tempdir().unwrap();
        if count > 1 {
            std::fs::write(myid_dir.path().join("myid"), index.to_string()).unwrap();
        }
        given.set("dataDir", myid_dir.path().to_str().unwrap(), "");
        settings.iter().for_each(|(key, value)| given.set(key, &value.to_string(), ""));
        (0..count)
            .map(|other| server_line(other, other >= voters))
            .for_each(|(key, line)| given.set(&key, &line, ""));
        let (config, disk) = (Config::from_properties(given).unwrap(), MemoryDisk::default());
        Server {
            index,
            config,
            disk,
            capacity_bytes: None,
            old_disk: None,
            old_copy: None,
            is_about_to_lose_segment: false,
            process: None,
            frozen_until: 0,
            disk_stalled_until: 0,
            is_recovered: false,
            down_until: 0,
        }
    }

    pub fn with_audit_log(mut self, is_on: bool) -> Self {
        self.config.audit_log = is_on.then(|| "/audit".into());
        self.config.clients.switches =
            self.config.clients.switches.with(Switches::AUDIT_LOG, is_on);
        self
    }

    pub fn with_capacity(mut self, bytes: Option<u64>) -> Self {
        self.capacity_bytes = bytes;
        self.replace_disk();
        Server { old_disk: None, ..self }
    }

    /// With an empty one of the same size.
    pub fn replace_disk(&mut self) {
        self.old_disk = Some(std::mem::take(&mut self.disk));
        self.capacity_bytes.inspect(|&bytes| self.disk.set_capacity(bytes));
    }

    pub fn files(&self) -> Files {
        Files {
            disk: Arc::new(self.disk.clone()),
            snapshot_dir: "/data".into(),
            log_dir: "/log".into(),
        }
    }

    pub fn is_awake(&self, now: Time) -> bool {
        self.process.is_some() && now >= self.frozen_until
    }

    pub fn link_to(&self, peer: usize) -> Option<usize> {
        self.process.as_ref()?.links.get(&peer).copied()
    }

    pub fn dials(&self, peer: usize, now: Time) -> bool {
        self.is_awake(now)
            && self.process.as_ref().is_some_and(|process| process.targets.contains(&peer))
    }

    pub fn start(&mut self, outside: &mut Outside) {
        if self.process.is_some() || outside.now < self.down_until {
            return;
        }
        let _span = tracing::info_span!("server", id = self.index).entered();
        let mut rng = outside.rng.fork();
        let opened = match startup::open(&self.config, &self.files(), WALL_CLOCK_START_MS, &mut rng)
        {
            Ok(opened) => opened,
            Err(StartError::Store(StoreError::Io { .. })) => {
                return outside.after(300 * MS, Event::Start(self.index));
            }
            Err(error) => panic!("server {} cannot start: {error}", self.index),
        };
        assert!(
            opened.found.summary.enrolment.founding.is_some() || !self.is_recovered,
            "a crash cost server {} its data",
            self.index
        );
        let mut entropy = StdRng::seed_from_u64(rng.u64(..));
        let seed =
            Seed::new(opened.found.state.tree().clone(), opened.found.state.zxid(), &mut entropy);
        let shard = |index| {
            Shard::new(&self.config, index, seed.clone(), StdRng::seed_from_u64(rng.u64(..)))
        };
        let cores = (0..SHARDS as u16).map(shard).map(Core::new).collect();
        let (inbox, links, targets, flush, jobs) = Default::default();
        self.process = Some(Process {
            wall_offset_ms: WALL_CLOCK_START_MS + rng.i64(-60_000..60_000),
            sequencer: Sequencer::new(&self.config, opened, seed.process, rng, Moment::START),
            started_at: outside.now,
            next_turn: Time::MAX,
            second_shard_at: Time::MAX,
            cores,
            inbox,
            links,
            targets,
            flush,
            jobs,
            audit: None,
        });
        self.frozen_until = 0;
        self.wake(outside.now, outside);
    }

    /// Ends the process. Unless the power is cut too, its kernel resets its connections.
    pub fn kill(&mut self, cut_power: bool, down_for: Time, outside: &mut Outside) {
        if let Some(process) = self.process.take().filter(|_| !cut_power) {
            let open =
                process.links.into_values().chain(process.cores.iter().flat_map(Core::wires));
            open.chain(process.inbox.iter().map(|(wire, _)| wire ^ 1))
                .for_each(|wire| outside.send(wire, Packet::Reset));
        }
        if cut_power {
            self.disk.cut_power(&mut outside.rng);
        }
        self.is_about_to_lose_segment = false;
        self.down_until = outside.now + down_for;
        outside.after(down_for, Event::Start(self.index));
    }

    pub fn begin_stop(&mut self, outside: &mut Outside) {
        if let Some(process) = &mut self.process {
            process.sequencer.begin_stop(process.moment(outside.now));
            self.wake(outside.now, outside);
        }
    }

    pub fn receive(&mut self, wire: usize, packet: Packet, outside: &mut Outside) {
        match (&mut self.process, &packet) {
            (Some(process), _) => process.inbox.push_back((wire, packet)),
            (None, Packet::Open) => outside.send(wire ^ 1, Packet::Reset),
            (None, _) => {}
        }
        self.wake(outside.now + outside.rng.u64(..100), outside);
    }

    pub fn wake(&mut self, at: Time, outside: &mut Outside) {
        let at = at.max(self.frozen_until).max(outside.now);
        if let Some(process) = self.process.as_mut().filter(|process| at < process.next_turn) {
            process.next_turn = at;
            outside.at(at, Event::Turn(self.index));
        }
    }

    pub fn turn(&mut self, outside: &mut Outside) {
        let (files, is_frozen) = (self.files(), outside.now < self.frozen_until);
        let Some(process) =
            self.process.as_mut().filter(|process| process.next_turn == outside.now)
        else {
            return;
        };
        process.next_turn = Time::MAX;
        if is_frozen {
            return self.wake(outside.now, outside);
        }
        let _span = tracing::info_span!("server", id = self.index).entered();
        match process.turn(&files, &self.disk, self.disk_stalled_until, outside) {
            Ok(_) if process.sequencer.is_stopped() => {
                if self.is_about_to_lose_segment {
                    delete_newest_segment(self);
                }
                self.kill(false, outside.rng.u64(..500 * MS), outside)
            }
            Ok(next) => {
                self.is_recovered |=
                    process.has_caught_up(outside.now) && !self.is_about_to_lose_segment;
                self.wake(next.max(outside.now + 20), outside);
            }
            Err(error) => {
                tracing::error!("{error}");
                self.kill(false, outside.rng.u64(..SECOND), outside);
            }
        }
    }
}

impl Process {
    pub fn moment(&self, time: Time) -> Moment {
        Moment::START + Duration::from_micros(time - self.started_at)
    }

    fn time_of(&self, moment: Moment) -> Time {
        self.started_at.saturating_add((moment - Moment::START).as_micros() as u64)
    }

    pub fn has_caught_up(&self, now: Time) -> bool {
        self.sequencer.role(self.moment(now)).is_some()
            || (self.sequencer.awaits_roll(self.moment(now)) && self.sequencer.cluster().is_some())
    }

    /// Returns when the next turn is due.
    fn turn(
        &mut self,
        files: &Files,
        disk: &MemoryDisk,
        stalled_until: Time,
        outside: &mut Outside,
    ) -> Result<Time, StoreError> {
        let now = self.moment(outside.now);
        while let Some((wire, packet)) = self.inbox.pop_front() {
            match outside.network.wires[wire].from {
                Party::Server(peer) => self.hear_peer(peer, wire ^ 1, packet, now, outside),
                Party::Client(_) => self.hear_client(wire ^ 1, packet, outside),
            }
        }
        if outside.now >= stalled_until {
            self.finish_disk_work(files, disk, now, outside)?;
        }
        self.cores[0].turn(&mut self.sequencer, now, outside);
        if outside.now >= self.second_shard_at {
            self.second_shard_at = Time::MAX;
            self.cores[1].turn(&mut self.sequencer, now, outside);
        }
        let wall_ms = self.wall_offset_ms + (outside.now / MS) as i64;
        self.sequencer.poll(now, wall_ms).unwrap_or_else(|fatal| panic!("{fatal}"));
        self.carry_out_effects(files, disk, outside)?;
        while self.cores.iter().all(|core| core.has_room(outside.now))
            && let Some(feed) = self.sequencer.next_feed().map(Rc::new)
        {
            outside.history.observe(&feed);
            self.cores.iter_mut().for_each(|core| core.publish(&feed));
        }
        let [first, second] =
            [0, 1].map(|index| self.cores[index].deadline(|at| self.time_of(at), outside.now));
        self.second_shard_at = self.second_shard_at.min(second.saturating_add(outside.delay(150)));
        let disk_work = self
            .flush
            .iter()
            .map(|(at, _)| *at)
            .chain(self.audit.iter().map(|(at, _)| *at))
            .chain(self.jobs.iter().filter_map(|jobs| Some(jobs.front()?.0)));
        let disk_work = disk_work.min().unwrap_or(Time::MAX).max(stalled_until);
        Ok(first
            .min(self.second_shard_at)
            .min(disk_work)
            .min(self.time_of(self.sequencer.deadline())))
    }

    fn hear_peer(
        &mut self,
        peer: usize,
        wire: usize,
        packet: Packet,
        now: Moment,
        outside: &mut Outside,
    ) {
        let member = MemberId(peer as u8);
        match packet {
            // When both ends dial at once, each may keep a different link, and both are lost.
            Packet::Open => {
                self.links
                    .insert(peer, wire)
                    .into_iter()
                    .for_each(|replaced| outside.send(replaced, Packet::Reset));
                self.sequencer.handle_link_up(member);
            }
            _ if self.links.get(&peer) != Some(&wire) => {}
            Packet::Bytes(bytes) => {
                self.sequencer.handle_peer(member, archive::decode(&bytes).unwrap(), now)
            }
            Packet::Reset | Packet::Timeout => {
                self.links.remove(&peer);
                outside.send(wire, Packet::Reset);
                self.sequencer.handle_link_down(member, matches!(packet, Packet::Reset), now);
            }
        }
    }

    fn hear_client(&mut self, wire: usize, packet: Packet, outside: &mut Outside) {
        match (self.cores.iter_mut().find(|core| core.has(wire)), &packet) {
            (Some(core), _) => core.hear(wire, packet),
            (None, Packet::Open) => self.cores[outside.rng.usize(..SHARDS)].hear(wire, packet),
            (None, Packet::Bytes(_)) => outside.send(wire, Packet::Reset),
            (None, _) => {}
        }
    }

    fn carry_out_effects(
        &mut self,
        files: &Files,
        disk: &MemoryDisk,
        outside: &mut Outside,
    ) -> Result<(), StoreError> {
        while let Some(effect) = self.sequencer.next_effect() {
            match effect {
                Effect::Write(write) => {
                    let path = files.segment(write.segment);
                    disk.open(&path)
                        .and_then(|mut file| file.write_at(&write.bytes, write.offset))
                        .doing("write", &path)?;
                    assert!(self.flush.replace((outside.now + outside.delay(MS), write)).is_none());
                }
                Effect::Run(job) => self.jobs[usize::from(job.is_urgent())]
                    .push_back((outside.now + outside.delay(10 * MS), job)),
                Effect::Send(to, message) => {
                    let wire = self
                        .links
                        .get(&usize::from(to.0))
                        .expect("a message is only for a linked peer");
                    outside.send(*wire, Packet::Bytes(archive::append(&message, Vec::new())));
                }
                Effect::Audit(lines) => {
                    assert!(self.audit.replace((outside.now + outside.delay(MS), lines)).is_none());
                }
                Effect::Dial(members) => {
                    self.targets = members.iter().map(|(id, _)| id.0.into()).collect()
                }
            }
        }
        Ok(())
    }

    fn finish_disk_work(
        &mut self,
        files: &Files,
        disk: &MemoryDisk,
        now: Moment,
        outside: &mut Outside,
    ) -> Result<(), StoreError> {
        if let Some((_, write)) = self.flush.take_if(|(at, _)| *at <= outside.now) {
            let path = files.segment(write.segment);
            disk.open(&path).and_then(|mut file| file.sync()).doing("flush", &path)?;
            self.sequencer.handle_flushed(write, now);
        }
        if let Some((_, lines)) = self.audit.take_if(|(at, _)| *at <= outside.now) {
            outside.history.flushed_audit_lines(&lines, outside.now);
            self.sequencer.handle_done(Done::Audited, now);
        }
        for jobs in &mut self.jobs {
            if jobs.front().is_some_and(|(at, _)| *at <= outside.now)
                && let Some((_, job)) = jobs.pop_front()
            {
                let done = job.run(files)?;
                if matches!(done, Done::Received { .. }) {
                    outside.history.count("snapshots installed");
                }
                self.sequencer.handle_done(done, now);
            }
        }
        Ok(())
    }
}
