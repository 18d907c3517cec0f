//! Failures, in zkCli's words wherever it has words for them, since scripts match on those.

use std::io;

use nix::sys::signal::Signal;
use ringkeeper_recipes::{is_interrupted, zk};

/// The code of any wait that has run out.
pub const TIMEOUT: &str = "OperationTimeout";

/// What a command gives.
pub type Outcome<T> = Result<T, Failure>;

/// The status that shells give a process that a signal ended.
pub const fn killed_by(signal: Signal) -> u8 {
    128 + signal as u8
}

/// A message, its code for JSON, and the exit status.
#[derive(Debug)]
pub struct Failure {
    /// Empty if there is nothing to say.
    pub message: String,
    /// ZooKeeper's name for the error, for `--json`.
    pub code: Option<&'static str>,
    pub status: u8,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), code: None, status: 1 }
    }

    pub fn silent(signal: Signal) -> Self {
        Self::new("").with_status(killed_by(signal))
    }

    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }

    pub fn and(self, next: Self) -> Self {
        Self { message: self.message + "\n" + &next.message, ..self }
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Adds a line, unless `cause` is empty.
    pub fn and_cause(self, cause: String) -> Self {
        if cause.is_empty() { self } else { self.and(Self::new(cause)) }
    }

    pub fn of_request(error: &zk::Error, path: &str) -> Self {
        use zk::Error::*;
        let own = |text: &str| format!("{text}: {path}");
        let generic = |text: &str| {
            format!("KeeperErrorCode = {text}{}{path}", if path.is_empty() { "" } else { " for " })
        };
        let (code, message) = match error {
            NoNode => ("NoNode", own("Node does not exist")),
            NodeExists => ("NodeExists", own("Node already exists")),
            NotEmpty => ("NotEmpty", own("Node not empty")),
            NoChildrenForEphemerals => {
                ("NoChildrenForEphemerals", own("Ephemerals cannot have children"))
            }
            NotReadOnly => ("NotReadOnly", own("Not a read-only call")),
            NoAuth => ("NoAuth", own("Insufficient permission ")),
            InvalidAcl => ("InvalidACL", own("Acl is not valid ")),
            BadArguments(_) => ("BadArguments", own("Arguments are not valid ")),
            BadVersion => ("BadVersion", own("version No is not valid ")),
            QuotaExceeded => ("QuotaExceeded", own("Quota has exceeded ")),
            Unimplemented => ("Unimplemented", generic("Unimplemented")),
            MarshallingError => ("MarshallingError", generic("MarshallingError")),
            AuthFailed => ("AuthFailed", generic("AuthFailed")),
            SessionExpired => ("SessionExpired", generic("Session expired")),
            Timeout => (TIMEOUT, generic("OperationTimeout")),
            NoWatcher => ("NoWatcher", generic("No such watcher")),
            ReconfigDisabled => ("ReconfigDisabled", generic("Reconfig is disabled")),
            Throttled => ("ThrottledOp", generic("Op throttled due to high load")),
            UnexpectedErrorCode(-120) => {
                ("EphemeralOnLocalSession", generic("Ephemeral node on local session"))
            }
            UnexpectedErrorCode(-13) => ("NewConfigNoQuorum", NO_QUORUM.to_owned()),
            UnexpectedErrorCode(-14) => ("ReconfigInProgress", IN_PROGRESS.to_owned()),
            _ if is_interrupted(error) => {
                ("ConnectionLoss", format!("{}\n{INTERRUPTED}", generic("ConnectionLoss")))
            }
            _ => return Self::new(own(&error.to_string())),
        };
        Self { message, code: Some(code), status: 1 }
    }
}

const NO_QUORUM: &str = "No quorum of new config is connected and up-to-date with the leader; \
                         start the new servers, let them catch up, and try again";
const IN_PROGRESS: &str = "Another reconfiguration is in progress; try again when it has finished";
const INTERRUPTED: &str = "The connection broke, so a write may or may not have taken effect. \
                           A server also closes it on a request above its jute.maxbuffer (1 MiB by default).";

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::silent(Signal::SIGPIPE),
            _ => Self::new(error.to_string()),
        }
    }
}

impl From<nix::Error> for Failure {
    fn from(error: nix::Error) -> Self {
        io::Error::from(error).into()
    }
}

/// Names the path that a request was about.
pub trait At<T> {
    fn at(self, path: &str) -> Outcome<T>;
}

impl<T> At<T> for Result<T, zk::Error> {
    fn at(self, path: &str) -> Outcome<T> {
        self.map_err(|error| Failure::of_request(&error, path))
    }
}

impl<T> At<T> for ringkeeper_recipes::Result<T> {
    fn at(self, path: &str) -> Outcome<T> {
        self.map_err(|error| match error {
            ringkeeper_recipes::Error::Client(error) => Failure::of_request(&error, path),
            late @ ringkeeper_recipes::Error::Timeout(_) => {
                Failure::new(late.to_string()).with_code(TIMEOUT)
            }
            other => Failure::new(other.to_string()),
        })
    }
}
