//! `rkcli`: the shell, and the operator's tools.
//!
//! There are two kinds of command. Those in [`commands`] share a session, and work in the shell
//! too. A program, listed in [`run`], has the process to itself and connects only if it wants to.

mod commands;
mod connect;
mod data;
mod failure;
mod lock;
mod options;
mod output;
mod shell;

use std::ffi::OsString;
use std::process::ExitCode;

use failure::Outcome;
use options::Options;
use output::Output;

/// Importing, exporting and restoring allocate for every node.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let mut options = Options::from_env();
    let words = Vec::from_iter(std::env::args_os().skip(1));
    let command = options.parse(words.iter().cloned()).map_err(|it| lock::misuse_in(&words, it));
    let outcome = command.and_then(|command| run(&options, &command));
    ExitCode::from(outcome.unwrap_or_else(|failure| Output::new(options.json).failure(&failure)))
}

/// Returns the exit status.
fn run(options: &Options, command: &[OsString]) -> Outcome<u8> {
    if let Some(share) = &options.manuals_dir {
        return commands::manual::write(share.as_ref());
    }
    match command.first().and_then(|name| name.to_str()) {
        Some("lock" | "elect") => block_on(lock::main(options, command)),
        Some(lock::watchdog::NAME) => lock::watchdog::main(&command[1..]),
        Some(lock::supervisor::NAME) => lock::supervisor::main(&command[1..]),
        Some(name) if data::is_program(name) => data::main(options, command),
        _ => block_on(shell::main(options, command)),
    }
}

fn block_on<T>(program: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(program);
    // A name lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    outcome
}
