//! `rkbench`: a load generator for ZooKeeper-compatible servers, which checks every reply.

mod cli;
mod client;
mod engine;
mod failure;
mod host;
mod load_options;
mod model;
mod procedure;
mod progress;
mod race;
mod report;
mod scratch;
mod spec;
mod target;
mod workload;

use std::io::Write;
use std::net::SocketAddr;
use std::process::{self, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command, Misuse, OutputOptions, RunOptions, SweepOptions};
use crate::engine::Load;
use crate::failure::{Interrupted, Regression, Violation};
use crate::report::{Case, Output, Report, Series};
use crate::spec::{Spec, Workload};
use crate::target::Target;

fn main() -> ExitCode {
    let Err(error) = execute(Cli::parse().command) else { return ExitCode::SUCCESS };
    progress::note(&format!("rkbench: {error:#}"));
    ExitCode::from(match error {
        _ if error.is::<Violation>() => Violation::EXIT_STATUS,
        _ if error.is::<Interrupted>() => Interrupted::EXIT_STATUS,
        _ if error.is::<Misuse>() => Misuse::EXIT_STATUS,
        _ if error.is::<Regression>() => Regression::EXIT_STATUS,
        _ => 1,
    })
}

fn execute(command: Command) -> Result<()> {
    failure::catch_signals()?;
    match command {
        Command::Run(options) => single_case(&options.output, || run(&options)),
        Command::Sweep(options) => single_case(&options.output, || sweep(&options)),
        Command::Race(options) if options.list => {
            Ok(std::io::stdout().write_all(race::list(&options).as_bytes())?)
        }
        Command::Race(options) => {
            let (output, mut report) = (open(&options.output)?, Report::new());
            let result = race::run(&options, &mut report, &output);
            // The cases that ended before a failure stand.
            result.and(output.print(&report))
        }
        Command::WriteManuals { dir } => {
            Ok(ringkeeper_manuals::write_manuals(Cli::command(), &dir)?)
        }
        Command::Compare(options) => {
            let (saved, new) = (Report::read(&options.saved)?, Report::read(&options.new)?);
            let (text, verdict) = report::compare(&saved, &new, options.threshold)?;
            writeln!(std::io::stdout(), "{text}")?;
            Ok(verdict?)
        }
        Command::Join(options) => {
            let security = options.security.load()?;
            engine::join(&options.coordinator, |job| {
                let target = load_options::secure(job.servers.parse()?, &security)?;
                Ok(workload::sessions(&job.spec, &target, &job.root, job.generator))
            })
        }
        Command::Report(options) => {
            let mut report = Report::read(&options.results[0])?;
            for path in &options.results[1..] {
                report.merge(Report::read(path)?);
            }
            let output = open(&options.output)?;
            output.save(&report).and(output.print(&report))
        }
    }
}

fn open(options: &OutputOptions) -> Result<Output> {
    Output::open(options.out.clone(), options.json)
}

fn single_case(options: &OutputOptions, measure: impl FnOnce() -> Result<Case>) -> Result<()> {
    let (output, mut report) = (open(options)?, Report::new());
    report.cases.push(measure()?);
    output.save(&report).and(output.print(&report)).and(report.check_complete())
}

fn run(options: &RunOptions) -> Result<Case> {
    let kills_leader = options.kill_command.is_some();
    let spec = Spec { rate: options.rate, kills_leader, ..options.load.spec()? };
    let workload = spec.workload;
    Misuse::unless(
        kills_leader || workload != Workload::Failover,
        "failover needs --kill-command",
    )?;
    let survives = !matches!(workload, Workload::Watches | Workload::Close);
    Misuse::unless(
        survives || !kills_leader,
        format!("--kill-command does not apply to {workload}, which cannot reconnect"),
    )?;
    spec.rate.map_or(Ok(()), |_| check_paceable(&spec))?;
    let targets = options.load.targets()?;
    let (title, headline, series) =
        (spec.to_string(), procedure::headline(&spec), targets.iter().map(Series::new));
    let series = procedure::alternate(
        &title,
        series.collect(),
        options.rounds,
        headline[0],
        |index, label| {
            let target = &targets[index];
            match &options.kill_command {
                Some(command) => {
                    procedure::failover(label, &spec, target, |leader| kill(command, leader))
                }
                None => scratch::measure(label, &spec, target, Load::finish),
            }
        },
    )?;
    Ok(Case {
        settings: settings_of(&targets),
        ..Case::new(&spec.name(), title, &spec, headline, series)
    })
}

fn check_paceable(spec: &Spec) -> Result<(), Misuse> {
    let thinks = spec.model.as_ref().is_some_and(|it| !it.think.longest().is_zero());
    Misuse::unless(
        !thinks,
        "a rate and the file's think time would both set the pace; leave one out",
    )
}

/// What a report must record besides the load and the servers' addresses.
fn settings_of(targets: &[Target]) -> Vec<String> {
    let login = targets[0].security.credentials.as_ref().map(|_| "sessions log in by SASL".into());
    let others = targets[0].fleet.iter().flat_map(|fleet| fleet.names());
    login.into_iter().chain(others.map(|name| format!("another generator at {name}"))).collect()
}

fn kill(command: &str, leader: SocketAddr) -> Result<()> {
    let mut shell = process::Command::new("sh");
    shell.args(["-c", command]).env("RKBENCH_LEADER", leader.to_string()).stdout(std::io::stderr());
    let status = shell.status().context("cannot run sh")?;
    ensure!(status.success(), "--kill-command failed ({status})");
    Ok(())
}

fn sweep(options: &SweepOptions) -> Result<Case> {
    let spec = options.load.spec()?;
    let steady = !spec.workload.is_finite() && spec.workload != Workload::Failover;
    Misuse::unless(steady, format!("{} is no steady load, so it cannot be swept", spec.workload))?;
    check_paceable(&spec)?;
    let targets = options.load.targets()?;
    let series = targets.iter().map(|target| procedure::sweep(&spec, target, &options.rates));
    let (name, title) = (format!("sweep-{}", spec.name()), format!("sweep of {spec}"));
    let case = Case::new(&name, title, &spec, &[], series.collect::<Result<_>>()?);
    Ok(Case { settings: settings_of(&targets), ..case })
}
