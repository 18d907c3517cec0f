//! Runs rkcli, to its end or in the background.

use std::fs::{self, File};
use std::io::{PipeWriter, Write};
use std::process::{Command, Stdio};

use ringkeeper_harness::{PATIENCE, Process, Server, poll};
use serde_json::Value;
use tempfile::TempDir;

pub fn rkcli(servers: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rkcli"));
    command.env_remove("RKCLI_AUTH").env("RKCLI_HISTORY", "").env("TZ", "UTC");
    command.args(["-server", servers]).args(arguments);
    command
}

#[derive(Debug)]
pub struct Done {
    pub status: Option<i32>,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl Done {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn fails(self, status: i32, words: &str) {
        assert!(self.status == Some(status) && self.err.contains(words), "{self:?}");
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

pub struct Running {
    pub process: Process,
    input: Option<PipeWriter>,
    dir: TempDir,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let (dir, (reader, input)) = (TempDir::new().unwrap(), std::io::pipe().unwrap());
        let file = |name| Stdio::from(File::create(dir.path().join(name)).unwrap());
        command.stdin(reader).stdout(file("out")).stderr(file("err"));
        Self { process: Process::spawn(command), input: Some(input), dir }
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.input.as_ref().unwrap(), "{line}").unwrap();
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join(name)).unwrap()).into_owned()
    }

    /// Waits for the text on either stream.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        let all = || self.read("out") + &self.read("err");
        assert!(
            poll(PATIENCE, || all().contains(text).then_some(())).is_some(),
            "no {text:?} in {:?}",
            all()
        );
    }

    #[track_caller]
    pub fn finish(mut self) -> Done {
        self.input = None;
        let status = self.process.wait().code();
        Done {
            status,
            bytes: fs::read(self.dir.path().join("out")).unwrap(),
            out: self.read("out"),
            err: self.read("err"),
        }
    }
}

#[track_caller]
pub fn run_with_input(servers: &str, arguments: &[&str], input: impl AsRef<[u8]>) -> Done {
    let running = Running::start(rkcli(servers, arguments));
    // It may end without reading, which its status then shows.
    let _ = running.input.as_ref().unwrap().write_all(input.as_ref());
    running.finish()
}

/// Splits `line` at spaces.
#[track_caller]
pub fn run(servers: &str, line: &str) -> Done {
    run_with_input(servers, &Vec::from_iter(line.split(' ')), "")
}

/// Pipes the `$ ` lines to one shell. The `! ` lines are its standard error, and the rest its
/// standard output. A line that ends in `*` matches any ending, and `.` is an empty line.
#[track_caller]
pub fn check(server: &Server, transcript: &str) {
    let (mut script, mut out, mut err) = (String::new(), Vec::new(), Vec::new());
    for line in transcript.lines().map(str::trim_start).filter(|line| !line.is_empty()) {
        match line.split_once(' ') {
            Some(("$", command)) => script.extend([command, "\n"]),
            Some(("!", message)) => err.extend(expand(message)),
            _ => out.extend(expand(line)),
        }
    }
    let done = run_with_input(&server.connect_string(), &[], script);
    for (actual, expected) in [(&done.err, err), (&done.out, out)] {
        let mut expected_lines = expected.iter();
        let masked = actual.lines().map(|line| match expected_lines.next() {
            Some(pattern)
                if pattern.strip_suffix('*').is_some_and(|start| line.starts_with(start)) =>
            {
                pattern
            }
            _ => line.trim_start(),
        });
        let masked: Vec<_> = masked.collect();
        assert_eq!(masked, expected);
    }
}

fn expand(line: &str) -> Vec<&str> {
    match line {
        "." => vec![""],
        "(stat)" => Vec::from_iter(
            "cZxid = 0x*,ctime = *,mZxid = 0x*,mtime = *,pZxid = 0x*,cversion = *,dataVersion = *,\
             aclVersion = *,ephemeralOwner = 0x*,dataLength = *,numChildren = *"
                .split(','),
        ),
        _ if line.starts_with("WatchedEvent") => vec!["", "WATCHER::", "", line],
        _ => vec![line],
    }
}
