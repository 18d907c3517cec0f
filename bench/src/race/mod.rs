//! Starts ZooKeeper, Ringkeeper and Redis, and gives them the same loads in turn.

mod cases;
mod deployment;
mod neighbours;
mod options;
mod snapshots;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::cases::{CASES, Entry, Procedure};
use self::deployment::{Deployment, Program};
pub use self::options::Options;
use crate::client::Admin;
use crate::engine::{ENDLESS, Load};
use crate::report::{Case, Metric, Output, Report, Round, Series};
use crate::scratch::{Scratch, measure};
use crate::spec::{Spec, Workload};
use crate::target::{Dialect, Target};
use crate::{cli, host, procedure, progress};

/// What the JIT compiler needs to reach its full speed on two cores.
const STANDALONE_JVM_WARMUP: Duration = Duration::from_secs(15);
const CLUSTER_JVM_WARMUP: Duration = Duration::from_secs(60);
/// Native servers only have caches and allocators to warm.
const NATIVE_WARMUP: Duration = Duration::from_secs(2);
/// ZooKeeper can leave a connection made while it starts unanswered for good. Waiting long on one
/// would count against its restart.
const PROBE_PATIENCE: Duration = Duration::from_millis(100);
const TMPFS_MAGIC: u64 = 0x0102_1994;

pub fn list(options: &Options) -> String {
    let line = |entry: &Entry| {
        let title = Heat::new(entry, options).title;
        format!("{:<22} {title:<54} {}\n", entry.name, entry.groups.join(" "))
    };
    CASES.iter().map(line).collect()
}

/// Adds each case to `report` as it ends, and saves, so that a long race can be cut short.
pub fn run(options: &Options, report: &mut Report, output: &Output) -> Result<()> {
    let entries = cases::select(&options.cases)?;
    options.check(&entries)?;
    host::raise_file_limit()?;
    let directory = &options.data_dir;
    let file_system = rustix::fs::statfs(directory)
        .with_context(|| format!("cannot use {directory:?}; choose another --data-dir"))?;
    if file_system.f_type as u64 == TMPFS_MAGIC {
        report.warn("the data was on tmpfs, where a flush is free; use --data-dir");
    }
    let needs_redis = entries.iter().any(|entry| entry.procedure == Procedure::WithRedis);
    let programs = options.programs(needs_redis, report)?;
    for entry in &entries {
        let takes_part = |program: &&Program| {
            program.dialect() == Dialect::ZooKeeper || entry.procedure == Procedure::WithRedis
        };
        let programs: Vec<_> = programs.iter().filter(takes_part).collect();
        if programs.is_empty() {
            continue;
        }
        let heat = Heat::new(entry, options);
        let targets = heat.run(&programs)?;
        let is_jvm = |program: &&Program| matches!(program, Program::ZooKeeper { .. });
        if options.rounds < 3
            || (programs.iter().any(is_jvm) && heat.jvm_warmup() < heat.fair_jvm_warmup())
        {
            report.warn("not a fair run: fewer than three rounds, or a shortened JVM warm-up");
        }
        let case = Case::new(entry.name, heat.title, &heat.spec, entry.headline, targets);
        report.cases.push(Case { settings: options.applied(), ..case });
        output.save(report).and(report.check_complete())?;
    }
    ensure!(!report.cases.is_empty(), "Redis runs only the cases lock, lock-alone and quicklock");
    Ok(())
}

/// One case of a race.
struct Heat<'a> {
    entry: &'a Entry,
    options: &'a Options,
    spec: Spec,
    title: String,
}

impl<'a> Heat<'a> {
    fn new(entry: &'a Entry, options: &'a Options) -> Heat<'a> {
        let spec = Spec {
            workload: entry.workload,
            sessions: options.sessions.unwrap_or(entry.sessions),
            depth: entry.depth,
            threads: options.threads,
            value_bytes: entry.workload.default_value_bytes(),
            read_percent: if entry.workload == Workload::Mixed {
                cli::DEFAULT_READ_PERCENT
            } else {
                0
            },
            count: options.count.filter(|_| entry.count != 0).unwrap_or(entry.count),
            hold: Duration::ZERO,
            rate: None,
            warmup: options.warmup,
            duration: options.duration,
            session_timeout: Duration::from_secs(30),
            model: None,
            other_generators: 0,
            kills_leader: entry.procedure == Procedure::Failover,
        };
        let title = match entry.procedure {
            Procedure::BesideList => format!("{spec}, beside a list of {}", spec.count),
            Procedure::DuringSnapshot => format!("{spec}, during a snapshot of {}", spec.count),
            Procedure::Beside(deed) => {
                let servers = if entry.servers > 1 { "three servers: " } else { "" };
                format!("{servers}lock, while {}", deed.describe(spec.count))
            }
            Procedure::Sweep => format!("sweep of {spec}"),
            _ if entry.servers > 1 => format!("three servers: {spec}"),
            _ => spec.to_string(),
        };
        Heat { entry, options, spec, title }
    }

    fn run(&self, programs: &[&Program]) -> Result<Vec<Series>> {
        let series =
            || programs.iter().map(|it| Series { name: it.name(), ..Series::default() }).collect();
        let alternate = |run: &mut dyn FnMut(usize, &str) -> Result<Round>| {
            procedure::alternate(
                &self.title,
                series(),
                self.options.rounds,
                self.entry.headline[0],
                run,
            )
        };
        match self.entry.procedure {
            Procedure::Fresh | Procedure::Recovery => alternate(&mut |index, label| {
                watch(&mut self.deploy(programs[index])?, |servers| {
                    self.fresh_round(servers, label)
                })
            }),
            Procedure::Beside(deed) => alternate(&mut |index, label| {
                watch(&mut self.deploy_warm(programs[index])?, |servers| {
                    neighbours::measure_beside(deed, label, &self.spec, &servers.target())
                })
            }),
            Procedure::Sweep => {
                let sweep =
                    |servers: &mut Deployment| procedure::sweep(&self.spec, &servers.target(), &[]);
                programs
                    .iter()
                    .map(|program| watch(&mut self.deploy_warm(program)?, sweep))
                    .collect()
            }
            _ => {
                let deployments = programs.iter().map(|program| self.deploy_warm(program));
                let mut deployments = deployments.collect::<Result<Vec<_>>>()?;
                alternate(&mut |index, label| {
                    watch(&mut deployments[index], |it| self.warm_round(it, label))
                })
            }
        }
    }

    fn deploy(&self, program: &Program) -> Result<Deployment> {
        let Options { settings, data_dir, .. } = self.options;
        Deployment::start(program, self.entry.servers, settings, data_dir)
    }

    fn deploy_warm(&self, program: &Program) -> Result<Deployment> {
        let mut servers = self.deploy(program)?;
        watch(&mut servers, |servers| {
            if self.entry.procedure == Procedure::DuringSnapshot {
                snapshots::fill(&self.spec, &servers.target())?;
            }
            self.warm(servers, 1)?;
            servers.settle();
            Ok(())
        })?;
        Ok(servers)
    }

    fn fair_jvm_warmup(&self) -> Duration {
        if self.entry.servers > 1 { CLUSTER_JVM_WARMUP } else { STANDALONE_JVM_WARMUP }
    }

    fn jvm_warmup(&self) -> Duration {
        self.options.jvm_warmup.unwrap_or(self.fair_jvm_warmup())
    }

    /// Runs the case's load, unmeasured, for the program's warm-up divided by `divisor`.
    fn warm(&self, servers: &Deployment, divisor: u32) -> Result<()> {
        let duration = match servers.program {
            Program::ZooKeeper { .. } => self.jvm_warmup() / divisor,
            _ => self.jvm_warmup().min(NATIVE_WARMUP) / divisor,
        };
        let (target, started) = (servers.target(), Instant::now());
        let label = format!("{}, warming {}", self.title, target.name);
        let spec = Spec { warmup: Duration::ZERO, duration, ..self.spec.clone() };
        // A finite workload may need to run several times.
        while started.elapsed() < duration {
            measure(&label, &spec, &target, Load::finish).with_context(|| label.clone())?;
        }
        Ok(())
    }

    fn warm_round(&self, servers: &mut Deployment, label: &str) -> Result<Round> {
        let (spec, target) = (&self.spec, servers.target());
        let round = match self.entry.procedure {
            Procedure::Failover => self.failover_round(servers, label)?,
            Procedure::BesideList => {
                let list = Spec { workload: Workload::List, ..spec.clone() };
                beside(list, &target, || measure(label, spec, &target, Load::finish))?
            }
            Procedure::DuringSnapshot => snapshots::measure_during(label, spec, servers)?,
            _ => measure(label, spec, &target, Load::finish)?,
        };
        servers.settle();
        Ok(round)
    }

    fn failover_round(&self, servers: &mut Deployment, label: &str) -> Result<Round> {
        if servers.target().pids.len() < self.entry.servers {
            // The last round's victim comes back as a cold JVM.
            servers.revive()?;
            self.warm(servers, 4)?;
        }
        let target = servers.target();
        procedure::failover(label, &self.spec, &target, |leader| {
            servers.kill(leader);
            Ok(())
        })
    }

    fn fresh_round(&self, servers: &mut Deployment, label: &str) -> Result<Round> {
        let target = servers.target();
        let scratch = Scratch::create(&self.spec, &target)?;
        let mut round = scratch.start(label)?.finish()?;
        if self.entry.procedure == Procedure::Recovery {
            progress::status(&format!("{label}: restarting"));
            let killed_at = Instant::now();
            servers.kill(target.address(0, 0));
            servers.spawn()?;
            let serving = servers.wait_for(|| {
                let mut admin =
                    Admin::connect_to(&target, target.address(0, 0), PROBE_PATIENCE).ok()?;
                admin.stat("/").is_ok().then(|| killed_at.elapsed())
            })?;
            round.set_time(Metric::Restart, serving);
        }
        scratch.verify()?;
        Ok(round)
    }
}

/// A server that has died explains an error better than the error does.
fn watch<T>(
    servers: &mut Deployment,
    work: impl FnOnce(&mut Deployment) -> Result<T>,
) -> Result<T> {
    let result = work(servers);
    servers.check_alive().and(result)
}

/// Runs `work` while one more session keeps up the `background` load.
fn beside(
    background: Spec,
    target: &Target,
    work: impl FnOnce() -> Result<Round>,
) -> Result<Round> {
    let spec = Spec { sessions: 1, duration: ENDLESS, ..background };
    Scratch::with(&spec, target, |scratch| {
        let mut load = scratch.start("the background load")?;
        let round = work()?;
        ensure!(load.operations()? > 0, "the background load did nothing; raise --duration");
        Ok(round)
    })
}
