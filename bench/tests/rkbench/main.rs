//! The real `rkbench` against real servers.

mod checks;
mod command_line;
mod generators;
mod meddler;
mod races;
mod reports;
mod workloads;

use std::process::{Command, Output};

use ringkeeper_harness::{Client, Server, op};
use serde_json::Value;

/// `words` is split at spaces.
fn rkbench(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rkbench"));
    command.args(words.split_whitespace());
    command
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", stderr(&output));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn fails(command: &mut Command, status: i32, message: &str) {
    let output = command.output().unwrap();
    let said = stderr(&output);
    assert_eq!(output.status.code(), Some(status), "{command:?}: {said}");
    assert!(said.contains(message), "{command:?} did not say {message:?}: {said}");
    assert!(output.stdout.is_empty(), "{command:?} printed figures");
}

/// A run that broke off: it fails, and prints what it has.
#[track_caller]
fn breaks_off(command: &mut Command, message: &str) -> String {
    let output = command.output().unwrap();
    let (said, figures) = (stderr(&output), String::from_utf8(output.stdout).unwrap());
    assert!(output.status.code() == Some(1) && said.contains(message), "{said}");
    assert!(figures.contains("FAILED") && figures.contains("p99.9"), "{figures}");
    figures
}

/// Every kind of operation, on few nodes.
fn workload_file(granted: bool) -> tempfile::NamedTempFile {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    let text = format!(
        "think = '0..1ms'\n[mix]\nlocks = 4\nreads = 1\nwrites = 1\nwatches = 1\n\
         [locks]\ncount = 2\nskew = 1\nhold = 'about 1ms'\nshared_percent = 50\npayload = 9\n\
         granted = {granted}\n[data]\ncount = 2\npayload = 50\n"
    );
    std::fs::write(&file, text).map(|()| file).unwrap()
}

#[track_caller]
fn report(command: &mut Command) -> Value {
    serde_json::from_str(&succeeds(command.arg("--json"))).unwrap()
}

/// The only round of `rkbench run`, with no warm-up.
#[track_caller]
fn run(words: &str, server: impl std::fmt::Display) -> Value {
    let mut report = report(&mut rkbench(&format!("run {words} --warmup 0 --server {server}")));
    report["cases"][0]["targets"][0]["rounds"][0].take()
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn children(server: &Server, path: &str) -> Vec<String> {
    let mut client = Client::connect(server.address());
    client.ok(&op::sync());
    let mut names = client.ok(&op::children(path)).names();
    names.sort();
    names
}
