//! One simulated machine: its configuration, its disk, and the process that runs on it.

use std::sync::Arc;

use fastrand::Rng;
use ringkeeper::config::{Config, Properties};
use ringkeeper::core::Failure;
use ringkeeper::startup::{StartError, Startup};
use ringkeeper_storage::StoreError;
use ringkeeper_storage::command::Switches;
use ringkeeper_storage::disk::MemoryDisk;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::zookeeper::takeover::Refusal;

use crate::edits::SERVERS;
use crate::faults::Profile;
use crate::kernel::Kernel;
use crate::network::{Packet, Party};
use crate::process::{Process, WALL_CLOCK_START_MS};
use crate::slips::delete_newest_segment;
use crate::world::{Event, MS, Outside, SECOND, Time};

pub const FIRST_QUORUM_PORT: usize = 2800;

/// All that outlasts a crash, and the process if one runs.
pub struct Server {
    pub index: usize,
    pub config: Config,
    settings: Settings,
    /// The servers in its file.
    pub list: Vec<usize>,
    pub has_had_data: bool,
    pub disk: MemoryDisk,
    capacity_bytes: Option<u64>,
    pub old_disk: Option<MemoryDisk>,
    pub old_copy: Option<MemoryDisk>,
    pub is_about_to_lose_segment: bool,
    pub process: Option<Process>,
    next_turn: Time,
    pub frozen_until: Time,
    pub disk_stalled_until: Time,
    /// Whether it has caught up since its disk was last emptied or exchanged.
    pub is_recovered: bool,
    /// Kept down on purpose until then.
    pub down_until: Time,
}

pub fn server_line(index: usize, is_observer: bool) -> (String, String) {
    let role = if is_observer { "observer" } else { "participant" };
    (
        format!("server.{index}"),
        format!("127.0.0.1:{}:{}:{role};{}", FIRST_QUORUM_PORT + index, 3800 + index, 2181 + index),
    )
}

/// What all of a seed's servers are configured with.
#[derive(Clone, Debug)]
pub struct Settings {
    numbers: Vec<(&'static str, u64)>,
    pub has_reconfig: bool,
    pub is_audited: bool,
}

impl Settings {
    pub fn draw(profile: Profile, rng: &mut Rng) -> Self {
        let mut any = |values: [u64; 3]| values[rng.usize(..3)];
        let mut numbers = vec![
            ("snapCount", any([30, 200, 100_000])),
            // Installing a snapshot disconnects a member's clients, which those profiles forbid.
            (
                "catchUpLogInKb",
                if profile <= Profile::Elections { 65_536 } else { any([0, 8, 65_536]) },
            ),
            ("cores", any([2, 2, 3])),
            (
                "globalOutstandingLimit",
                if profile == Profile::Calm { 1000 } else { any([2, 1000, 1000]) },
            ),
            ("preAllocSize", any([64, 256, 256])),
            ("memoryLimitInMb", 0),
        ];
        numbers.extend(rng.bool().then_some(("coreBusyPercent", 0)));
        Settings { numbers, has_reconfig: true, is_audited: false }
    }

    fn config(&self, index: usize, list: &[usize], voters: usize) -> Config {
        let (port, reconfig) = (2181 + index, self.has_reconfig);
        let fixed =
            format!("clientPort={port}\ntickTime=500\nreconfigEnabled={reconfig}\nskipACL=yes");
        let mut given = Properties::parse(fixed.as_bytes(), "simulation").unwrap();
        let myid_dir = tempfile::tempdir().unwrap();
        if list.len() > 1 {
            std::fs::write(myid_dir.path().join("myid"), index.to_string()).unwrap();
        }
        given.set("dataDir", myid_dir.path().to_str().unwrap(), "");
        self.numbers.iter().for_each(|(key, value)| given.set(key, &value.to_string(), ""));
        let lines = list.iter().map(|&other| server_line(other, other >= voters));
        lines.for_each(|(key, line)| given.set(&key, &line, ""));
        let mut config = Config::from_properties(given).unwrap();
        (config.data_dir, config.log_dir) = ("/simulated".into(), "/simulated".into());
        config.audit_log = self.is_audited.then(|| "/audit".into());
        config.clients.switches =
            config.clients.switches.with(Switches::AUDIT_LOG, self.is_audited);
        config
    }
}

impl Server {
    /// Server ids start at 0, which `raft` itself does not allow. Of `count` servers, those from
    /// `voters` on are observers.
    pub fn new(index: usize, voters: usize, count: usize, settings: Settings) -> Self {
        let list = Vec::from_iter(0..count);
        Server {
            index,
            config: settings.config(index, &list, voters),
            settings,
            list,
            has_had_data: false,
            disk: MemoryDisk::default(),
            capacity_bytes: None,
            old_disk: None,
            old_copy: None,
            is_about_to_lose_segment: false,
            process: None,
            next_turn: 0,
            frozen_until: 0,
            disk_stalled_until: 0,
            is_recovered: false,
            down_until: 0,
        }
    }

    /// It takes effect at the next start.
    pub fn edit_file(&mut self, list: Vec<usize>) {
        self.config = self.settings.config(self.index, &list, usize::MAX);
        self.list = list;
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

    pub fn startup<'a>(&'a self, files: &'a Files, outside: &mut Outside) -> Startup<'a> {
        Startup {
            config: &self.config,
            files,
            wall_ms: WALL_CLOCK_START_MS,
            rng: outside.rng.fork(),
        }
    }

    pub fn start(&mut self, outside: &mut Outside) {
        if self.process.is_some() || outside.now < self.down_until {
            return;
        }
        let _span = tracing::info_span!("server", id = self.index).entered();
        let (files, rng) = (self.files(), outside.rng.fork());
        let opened = match self.startup(&files, outside).open() {
            Ok(opened) => opened,
            Err(
                StartError::Store(StoreError::Io { .. })
                | StartError::Takeover(
                    Refusal::Store(StoreError::Io { .. }) | Refusal::CannotStop(_),
                ),
            ) => return outside.after(300 * MS, Event::Start(self.index)),
            // It is too late to go back to standalone, or only peers can make up for its loss.
            Err(error @ (StartError::WrongServer { .. } | StartError::Damaged(_)))
                if self.list.len() == 1 =>
            {
                let is_damaged = matches!(error, StartError::Damaged(_));
                assert!(!(is_damaged && self.is_recovered), "server {}: {error}", self.index);
                self.edit_file((0..SERVERS).collect());
                return self.start(outside);
            }
            Err(error) => panic!("server {} cannot start: {error}", self.index),
        };
        assert!(
            opened.found.summary.enrolment.founding.is_some() || !self.is_recovered,
            "a crash cost server {} its data",
            self.index
        );
        outside.history.queue.load(opened.found.state.tree(), opened.found.state.zxid());
        self.process = Some(Process::start(&self.config, opened, files, rng, outside.now));
        (self.frozen_until, self.next_turn) = (0, Time::MAX);
        self.wake(outside.now, outside);
    }

    /// Ends the process. Unless the power is cut too, its kernel resets its connections.
    pub fn kill(&mut self, cut_power: bool, down_for: Time, outside: &mut Outside) {
        if let Some(process) = self.process.take().filter(|_| !cut_power) {
            // What it had sent in its last turn may have left.
            process.kernel.borrow_mut().transmit(self.index, outside);
            process.kernel.borrow().wires().for_each(|wire| outside.send(wire, Packet::End));
        }
        if cut_power {
            self.disk.cut_power(&mut outside.rng);
        }
        self.is_about_to_lose_segment = false;
        self.down_until = outside.now + down_for;
        outside.after(down_for, Event::Start(self.index));
    }

    pub fn begin_stop(&mut self, outside: &mut Outside) {
        self.process.iter().for_each(|process| process.bus.begin_stop());
        self.wake(outside.now, outside);
    }

    pub fn receive(&mut self, wire: usize, packet: Packet, outside: &mut Outside) {
        let is_peer = matches!(outside.network.wires[wire ^ 1].to, Party::Server(_));
        match (&self.process, &packet) {
            (Some(process), Packet::Open) if is_peer && !process.has_quorum_port => {
                outside.send(wire ^ 1, Packet::End)
            }
            (Some(process), _) => Kernel::receive(&process.kernel, wire ^ 1, packet, outside),
            (None, Packet::Open) => outside.send(wire ^ 1, Packet::End),
            (None, _) => {}
        }
        if outside.now >= self.frozen_until {
            self.next_turn = outside.now;
            self.turn(outside);
        }
    }

    pub fn wake(&mut self, at: Time, outside: &mut Outside) {
        let at = at.max(self.frozen_until).max(outside.now);
        if self.process.is_some() && at < self.next_turn {
            self.next_turn = at;
            outside.at(at, Event::Turn(self.index));
        }
    }

    pub fn turn(&mut self, outside: &mut Outside) {
        let Some(process) = self.process.as_mut().filter(|_| self.next_turn == outside.now) else {
            return;
        };
        self.next_turn = Time::MAX;
        if outside.now < self.frozen_until {
            return self.wake(outside.now, outside);
        }
        let _span = tracing::info_span!("server", id = self.index).entered();
        process.kernel.borrow_mut().storage.stalled_until = self.disk_stalled_until;
        match process.run(self.index, outside) {
            Ok(_) if process.kernel.borrow().is_stopped => {
                if self.is_about_to_lose_segment {
                    delete_newest_segment(self);
                }
                self.kill(false, outside.rng.u64(..500 * MS), outside)
            }
            Ok(next) => {
                let may_recover = !self.is_recovered && !self.is_about_to_lose_segment;
                self.is_recovered |= may_recover && process.has_caught_up(outside.now);
                self.has_had_data |= self.is_recovered;
                self.wake(next, outside);
            }
            Err(Failure::Store(error)) => {
                tracing::error!("{error}");
                self.kill(false, outside.rng.u64(..SECOND), outside);
            }
            Err(fatal) => panic!("server {} has stopped: {fatal}", self.index),
        }
    }
}
