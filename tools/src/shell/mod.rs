//! The shell: one session, and the loop that runs commands on it.

mod completion;
mod input;
pub mod watches;
pub mod words;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, IsTerminal};

use nix::sys::signal::Signal;
use ringkeeper_recipes::Keeper;
use ringkeeper_recipes::zk::{Client, SessionState};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

pub use self::input::MAX_INPUT_BYTES;
use self::input::{Input, Request};
use self::watches::Watches;
use self::words::Word;
use crate::commands::{self, format};
use crate::connect::{SILENCE_LIMIT, connect};
use crate::failure::{At, Failure, Outcome, killed_by};
use crate::options::{self, Options};
use crate::output::{Output, Reply};

const MAX_REMEMBERED_LINES: usize = 1000;

/// Where the commands come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    OneCommand,
    Script,
    Terminal,
}

/// The state of the shell's session.
enum Link {
    /// No command has needed a session yet.
    Unopened,
    Open(Keeper, Client),
    Closed,
}

/// All that lasts from one command to the next.
pub struct Shell {
    pub options: Options,
    pub mode: Mode,
    pub watches: Watches,
    pub print_watches: bool,
    /// The latest lines with their numbers, the present one included.
    pub history: VecDeque<(usize, String)>,
    pub quitting: bool,
    /// For the running command, which may have its own `--json`.
    pub output: Output,
    link: Link,
    status: u8,
}

pub async fn main(options: &Options, command: &[OsString]) -> Outcome<u8> {
    let mode = match command {
        [] if io::stdin().is_terminal() && io::stdout().is_terminal() => Mode::Terminal,
        [] => Mode::Script,
        _ => Mode::OneCommand,
    };
    let mut shell = Shell {
        options: options.clone(),
        mode,
        watches: Watches::default(),
        print_watches: true,
        history: VecDeque::new(),
        quitting: false,
        output: Output::new(options.json),
        link: Link::Unopened,
        status: 0,
    };
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let outcome = tokio::select! {
        outcome = shell.run(command) => outcome,
        _ = terminate.recv() => Err(Failure::silent(Signal::SIGTERM)),
        _ = interrupt.recv(), if mode != Mode::Terminal => Err(Failure::silent(Signal::SIGINT)),
    };
    shell.close().await;
    outcome.map(|()| shell.status)
}

impl Shell {
    async fn run(&mut self, command: &[OsString]) -> Outcome<()> {
        if self.mode == Mode::OneCommand {
            let words: Outcome<Vec<_>> =
                command.iter().map(|word| options::text(word).map(Word::bare)).collect();
            let outcome = self.execute(words?).await;
            return self.report(outcome);
        }
        if self.mode == Mode::Terminal {
            Input::reserve_suspension()?;
        }
        self.open().await?;
        let mut input = if self.mode == Mode::Terminal {
            let greeting = format!(
                "Connected to {}. Type help for the commands; Tab completes.",
                self.options.servers
            );
            Output::new(false).reply(Reply::done().line(greeting))?;
            Input::terminal()?
        } else {
            Input::script()
        };
        while !self.quitting {
            match self.next_line(&mut input).await? {
                Some(line) => self.run_line(line).await?,
                None => break,
            }
        }
        Ok(())
    }

    /// Prints events and answers the completer until a line arrives.
    async fn next_line(&mut self, input: &mut Input) -> Outcome<Option<Outcome<String>>> {
        input.ask(self.prompt());
        loop {
            tokio::select! {
                request = input.next() => match request {
                    Some(Request::Run(line)) => return Ok(Some(line)),
                    Some(Request::List(path, answer)) => drop(answer.send(self.list_for_completion(&path).await)),
                    None => return Ok(None),
                },
                events = self.watches.next() => {
                    for event in events.iter().filter(|_| self.print_watches) {
                        input.print(Output::new(self.options.json), format::watcher_block(event))?;
                    }
                }
            }
        }
    }

    async fn run_line(&mut self, line: Outcome<String>) -> Outcome<()> {
        self.output = Output::new(self.options.json);
        let outcome = match line {
            Ok(line) if words::is_blank(&line) => return Ok(()),
            Ok(line) => self.execute_line(line).await,
            Err(failure) => Err(failure),
        };
        self.report(outcome)?;
        // The events that this command caused belong before the next one's answer, or the exit.
        for event in self.watches.ready().await.iter().filter(|_| self.print_watches) {
            Output::new(self.options.json).reply(format::watcher_block(event))?;
        }
        Ok(())
    }

    async fn execute_line(&mut self, line: String) -> Outcome<Reply> {
        let words = words::split(&line);
        if self.history.len() == MAX_REMEMBERED_LINES {
            self.history.pop_front();
        }
        self.history.push_back((self.line_number(), line));
        let (words, at_terminal) = (words?, self.mode == Mode::Terminal);
        tokio::select! {
            outcome = self.execute(words) => outcome,
            _ = tokio::signal::ctrl_c(), if at_terminal => Err(Failure::silent(Signal::SIGINT)),
        }
    }

    pub async fn execute(&mut self, words: Vec<Word>) -> Outcome<Reply> {
        let (command, arguments) = commands::parse(words)?;
        if arguments.has("json") {
            self.output = Output::new(true);
        }
        if arguments.has("help") {
            return Ok(commands::help::describe(command));
        }
        match (command.run)(self, &arguments).await {
            Err(failure) if failure.code == Some("NoNode") => Err(self.blame_chroot(failure).await),
            outcome => outcome,
        }
    }

    /// Without its chroot every node is missing, and the server's answer does not say so.
    async fn blame_chroot(&self, failure: Failure) -> Failure {
        match &self.link {
            Link::Open(_, client)
                if client.path() != "/" && client.check_stat("/").await == Ok(None) =>
            {
                let first_line = failure.message.lines().next().unwrap_or_default();
                let message = format!(
                    "{first_line}\nIt is the chroot in -server, {}, that is missing; correct it, or make it with create -p /",
                    client.path()
                );
                Failure { message, ..failure }
            }
            _ => failure,
        }
    }

    /// Fails only when standard output does, after which no further line should run.
    fn report(&mut self, outcome: Outcome<Reply>) -> Outcome<()> {
        match outcome {
            Err(failure) if failure.status == killed_by(Signal::SIGPIPE) => return Err(failure),
            Err(failure) => {
                self.status = self.output.failure(&failure);
                self.quitting |= self.options.stops_on_error && self.mode == Mode::Script;
            }
            Ok(reply) => {
                self.output.reply(reply)?;
                if self.mode == Mode::Terminal && !self.quitting {
                    self.status = 0;
                }
            }
        }
        Ok(())
    }

    /// Prints the answer of a command that may have failed in part. As JSON it carries the error,
    /// so the failure then adds no second line.
    pub fn fail_after(&mut self, reply: Reply, failure: Option<Failure>) -> Outcome<Reply> {
        let Some(failure) = failure else { return Ok(reply) };
        self.output.reply(reply.field("error", failure.message.as_str().into()))?;
        self.output = Output::new(false);
        Err(failure)
    }

    fn line_number(&self) -> usize {
        self.history.back().map_or(0, |(number, _)| number + 1)
    }

    fn prompt(&self) -> String {
        let state = match &self.link {
            Link::Open(_, client) => client.state(),
            _ => SessionState::Closed,
        };
        let state = match state {
            SessionState::SyncConnected => "CONNECTED",
            SessionState::ConnectedReadOnly => "CONNECTEDREADONLY",
            SessionState::Disconnected => "CONNECTING",
            SessionState::AuthFailed => "AUTH_FAILED",
            SessionState::Expired | SessionState::Closed => "CLOSED",
        };
        format!("[zk: {}({state}) {}] ", self.options.servers, self.line_number())
    }

    async fn list_for_completion(&self, path: &str) -> Vec<String> {
        let Link::Open(_, client) = &self.link else { return Vec::new() };
        timeout(SILENCE_LIMIT / 4, client.list_children(path))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }

    /// The session's client. An expired session is not replaced unasked, since the commands that
    /// follow may count on its ephemerals, watches and credentials.
    pub async fn client(&mut self) -> Outcome<Client> {
        if matches!(self.link, Link::Unopened) {
            self.open().await?;
        }
        let client = match &self.link {
            Link::Open(_, client) if !client.state().is_terminated() => client,
            _ => {
                return Err(Failure::new(
                    "Not connected\nThe session has ended; connect starts a new one.",
                )
                .with_code("SessionExpired"));
            }
        };
        // The client would queue the request, and might send it long after the user gave up.
        let mut states = client.state_watcher();
        if states.state() == SessionState::Disconnected
            && timeout(SILENCE_LIMIT, states.changed()).await.is_err()
        {
            return Err(Failure::new(
                "Not connected\nThe command was not sent; rkcli is still trying to reconnect.",
            )
            .with_code("ConnectionLoss"));
        }
        Ok(client.clone())
    }

    pub async fn open(&mut self) -> Outcome<()> {
        self.close().await;
        let keeper = connect(&self.options).await?;
        let client = keeper.client().await.at("")?;
        self.watches = Watches::of(&client);
        self.link = Link::Open(keeper, client);
        Ok(())
    }

    pub async fn close(&mut self) {
        self.watches = Watches::default();
        if let Link::Open(keeper, client) = std::mem::replace(&mut self.link, Link::Closed) {
            drop(client);
            keeper.close().await;
        }
    }
}
