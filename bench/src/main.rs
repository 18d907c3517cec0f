//! `rkbench`: a load generator for ZooKeeper-compatible servers, which checks every reply.

mod cli;
mod client;
mod engine;
mod failure;
mod host;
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
use crate::failure::{Interrupted, Violation};
use crate::report::{Case, Output, Report};
use crate::spec::{Spec, Workload};

fn main() -> ExitCode {
    let Err(error) = execute(Cli::parse().command) else { return ExitCode::SUCCESS };
    progress::note(&format!("rkbench: {error:#}"));
    ExitCode::from(match error {
        _ if error.is::<Violation>() => Violation::EXIT_STATUS,
        _ if error.is::<Interrupted>() => Interrupted::EXIT_STATUS,
        _ if error.is::<Misuse>() => Misuse::EXIT_STATUS,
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
    output.save(&report).and(output.print(&report))
}

fn run(options: &RunOptions) -> Result<Case> {
    let spec = Spec { rate: options.rate, ..options.load.spec()? };
    let targets = options.load.targets()?;
    let fits = options.kill_command.is_some() == (spec.workload == Workload::Failover);
    Misuse::unless(fits, "--kill-command and the failover workload need each other")?;
    let names: Vec<_> = targets.iter().map(|target| target.name.clone()).collect();
    let (title, headline) = (spec.to_string(), procedure::headline(spec.workload));
    let series =
        procedure::alternate(&title, &names, options.rounds, headline[0], |index, label| {
            let target = &targets[index];
            match &options.kill_command {
                Some(command) => {
                    procedure::failover(label, &spec, target, || kill(command, target.leader()?))
                }
                None => scratch::measure(label, &spec, target, Load::finish),
            }
        })?;
    Ok(Case::new(&spec.name(), title, &spec, headline, series))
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
    let targets = options.load.targets()?;
    let series = targets.iter().map(|target| procedure::sweep(&spec, target, &options.rates));
    let (name, title) = (format!("sweep-{}", spec.name()), format!("sweep of {spec}"));
    Ok(Case::new(&name, title, &spec, &[], series.collect::<Result<_>>()?))
}
