//! The uncontended lock on Redis, for comparison: `SET NX` with a lease, then `DEL`.
//!
//! A careful client releases with a script that compares the token first. `DEL` is cheaper, so this
//! errs in Redis's favour.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::Result;

use crate::engine::{Activity, Context, Driver, Phase, Socket};
use crate::failure::violation;
use crate::spec::Spec;
use crate::target::Target;

pub fn redis_locks(spec: &Spec, target: &Target) -> Vec<Box<dyn Driver>> {
    let lease_ms = spec.session_timeout.as_millis().to_string();
    let lock = |number| {
        let key = format!("rkbench:{number}");
        Box::new(RedisLock {
            address: target.address(number, 0),
            socket: None,
            acquire: command(&["SET", &key, "token", "NX", "PX", &lease_ms]),
            release: command(&["DEL", &key]),
            state: State::Greeting,
        }) as Box<dyn Driver>
    };
    (0..spec.sessions).map(lock).collect()
}

fn command(words: &[&str]) -> Vec<u8> {
    let strings: String =
        words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
    format!("*{}\r\n{strings}", words.len()).into_bytes()
}

/// Where a client is in its cycle.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Greeting,
    Idle,
    Acquiring { started: Instant },
    Releasing { started: Instant },
}

/// One client, with its two commands already encoded.
struct RedisLock {
    address: SocketAddr,
    socket: Option<Socket>,
    acquire: Vec<u8>,
    release: Vec<u8>,
    state: State,
}

impl Driver for RedisLock {
    fn socket(&mut self) -> Option<&mut Socket> {
        self.socket.as_mut()
    }

    fn turn(&mut self, cx: &mut Context) -> Result<Activity> {
        if cx.phase() == Phase::Closing {
            self.socket = None;
            return Ok(Activity::Closed);
        }
        let socket = match &mut self.socket {
            Some(socket) => socket,
            none => {
                let socket = none.insert(cx.connect(self.address, None)?);
                socket.output = command(&["PING"]);
                socket
            }
        };
        if socket.receive()? && socket.input().ends_with(b"\n") {
            cx.read_clock();
            cx.progress();
            self.state = match (self.state, socket.input()) {
                (State::Greeting, b"+PONG\r\n") => State::Idle,
                (State::Acquiring { started }, b"+OK\r\n") => {
                    cx.meter.time(started);
                    socket.output.extend_from_slice(&self.release);
                    State::Releasing { started }
                }
                (State::Releasing { started }, b":1\r\n") => {
                    cx.meter.count(started);
                    State::Idle
                }
                (_, answer) => violation!("Redis answered \"{}\"", answer.escape_ascii()),
            };
            socket.consume(socket.input().len());
        }
        if self.state == State::Idle
            && let Some(started) = cx.admit()
        {
            socket.output.extend_from_slice(&self.acquire);
            self.state = State::Acquiring { started };
        }
        socket.send()?;
        Ok(match self.state {
            State::Greeting => Activity::Preparing,
            state => Activity::busy_if(state != State::Idle),
        })
    }
}
