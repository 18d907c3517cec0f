//! What generators say to each other: one line of JSON for each message.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::meter::Interval;
use super::worker::Ending;
use crate::spec::Spec;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// A generator that runs a load says something this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
const MAX_LINE_BYTES: u64 = 64 << 20;

/// A generator's first words.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub machine: String,
}

/// One generator's part of a load.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub spec: Spec,
    pub servers: String,
    /// The run's node.
    pub root: String,
    /// Counted from the coordinator, which is 0.
    pub generator: usize,
}

/// From the coordinator.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Prepare(Box<Job>),
    Begin,
    Stop,
}

/// To the coordinator, with what has been counted since the last one.
#[derive(Serialize, Deserialize)]
pub struct Update {
    pub news: News,
    pub operations: u64,
    pub reconnects: u64,
    pub errors: BTreeMap<String, u64>,
}

/// The first four are one thread's.
#[derive(Serialize, Deserialize)]
pub enum News {
    Prepared,
    Interval(Box<Interval>),
    Ended(Ending),
    Failed {
        why: String,
        is_violation: bool,
    },
    Alive,
    /// The job's sessions are closed, and nothing more comes of it.
    Idle,
}

pub fn send(mut stream: &TcpStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

pub fn receive<T: DeserializeOwned>(input: &mut BufReader<TcpStream>) -> Result<T> {
    let mut line = Vec::new();
    input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).context("it has fallen silent")?;
    ensure!(!line.is_empty(), "it has hung up");
    serde_json::from_slice(&line).context("it is not this version of rkbench")
}
