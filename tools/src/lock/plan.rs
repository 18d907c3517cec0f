//! The command line of `rkcli lock` and `rkcli elect`.

use std::ffi::OsString;
use std::time::Duration;

use ringkeeper_recipes::zk::{Acl, Acls};
use tokio::time::Instant;

use super::namespace::Policy;
use crate::commands::arguments::Arguments;
use crate::commands::{self, Command, access};
use crate::failure::{Failure, Outcome};
use crate::options::{self, Options};
use crate::shell::words::Word;

/// What it is run for.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Lock(Mode),
    Lead,
    /// Print the leader, and perhaps each that follows.
    Show {
        follows: bool,
    },
}

/// Which of the recipes' locks to take.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Mutex,
    Read,
    Write,
}

/// All that was asked for, checked.
pub struct Plan {
    pub options: Options,
    pub goal: Goal,
    pub path: String,
    pub label: String,
    pub acl: Vec<Acl>,
    pub started: Instant,
    pub timeout: Option<Duration>,
    /// The exit status for a lock that others have kept until the timeout.
    pub busy_status: u8,
    pub policy: Policy,
    pub command: Vec<OsString>,
}

impl Plan {
    /// The inner error is a request for that command's help.
    pub fn read(options: &Options, words: &[OsString]) -> Outcome<Result<Plan, &'static Command>> {
        let mut halves = words.splitn(2, |word| word == "--");
        let (own, command) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
        let own = own.iter().map(|word| options::text(word).map(Word::bare));
        let (entry, arguments) = commands::parse(own.collect::<Outcome<_>>()?)?;
        if arguments.has("help") {
            return Ok(Err(entry));
        } else if options.timeout.is_some() {
            return Err(Failure::new(format!(
                "A timeout before the word {0} is ambiguous. After it, write --session-timeout 30s \
                 for the session's, or lock's --timeout 30s to limit the wait",
                entry.name()
            )));
        }
        let flags = ["shared", "write", "leader", "observe"].map(|flag| arguments.has(flag));
        let goal = match flags {
            [false, false, false, false] if entry.name() == "elect" => Goal::Lead,
            [false, false, false, false] => Goal::Lock(Mode::Mutex),
            [true, false, ..] => Goal::Lock(Mode::Read),
            [false, true, ..] => Goal::Lock(Mode::Write),
            [.., once, follows] if once != follows => Goal::Show { follows },
            _ => return Err(arguments.misuse()),
        };
        if command.is_empty() != matches!(goal, Goal::Show { .. })
            || arguments.operands().len() != 1
        {
            return Err(arguments.misuse());
        }
        let session_timeout = time(&arguments, "session-timeout")?;
        if session_timeout.is_some_and(|it| it.is_zero() || it.as_millis() > i32::MAX as u128) {
            return Err(Failure::new("--session-timeout takes a time above zero, such as 30s"));
        }
        // Anyone may read the label, so it leaves out the command's arguments.
        let (host, program) = (nix::unistd::gethostname().unwrap_or_default(), command.first());
        let program = program.cloned().unwrap_or_default();
        let label = format!("{} pid {} {}", host.display(), std::process::id(), program.display());
        let acl = arguments.value("acl").map(access::parse_acl).transpose()?;
        Ok(Ok(Plan {
            options: Options { timeout: session_timeout, ..options.clone() },
            goal,
            path: arguments.path()?.to_owned(),
            label: arguments.value("label").map_or(label, str::to_owned),
            acl: acl.unwrap_or_else(|| Acls::anyone_all().to_vec()),
            started: Instant::now(),
            timeout: time(&arguments, "timeout")?,
            busy_status: arguments
                .number("E")?
                .or(arguments.number("conflict-exit-code")?)
                .unwrap_or(1),
            policy: arguments.value("namespace").map_or(Ok(Policy::Auto), Policy::parse)?,
            command: command.to_vec(),
        }))
    }
}

/// A bare number is seconds, as for flock.
fn time(arguments: &Arguments, option: &str) -> Outcome<Option<Duration>> {
    let Some(text) = arguments.value(option) else { return Ok(None) };
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok()),
    };
    time.map(Some).ok_or_else(|| {
        Failure::new(format!("--{option} takes seconds, or a time such as 500ms or 2m, not {text}"))
    })
}
