//! The shell and `rkcli lock` on a pseudo-terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use nix::pty::{Winsize, openpty};
use ringkeeper_harness::{PATIENCE, Process, Server, Setup, poll};

use crate::driver::{rkcli, run, run_with_input};

struct Terminal {
    process: Process,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    fn open(server: &Server, history: &Path) -> Self {
        let mut command = rkcli(&server.connect_string(), &[]);
        command.env("RKCLI_HISTORY", history);
        let terminal = Self::run(command);
        terminal.expect(&format!("[zk: {}(CONNECTED) 0] ", server.connect_string()));
        terminal
    }

    fn run(mut command: Command) -> Self {
        let pair = openpty(&Winsize { ws_row: 24, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 }, None)
            .unwrap();
        let side = || pair.slave.try_clone().unwrap();
        command.env("TERM", "xterm").stdin(side()).stdout(side()).stderr(side());
        let (keyboard, screen) = (File::from(pair.master), Arc::<Mutex<Vec<u8>>>::default());
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { process: Process::spawn(command), keyboard, screen }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        assert!(
            poll(PATIENCE, || self.text().contains(text).then_some(())).is_some(),
            "no {text:?} in {:?}",
            self.text()
        );
    }

    #[track_caller]
    fn type_and_expect(&mut self, keys: &str, text: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self.expect(text);
    }
}

#[test]
fn completes_remembers_and_shows_events_and_never_passes_on_control_characters() {
    let server = Setup::new().standalone();
    let (servers, history) = (&server.connect_string(), server.dir().join("history"));
    run_with_input(servers, &["create", "-f", "-", "/配置"], "值\x1b]0;title\x07").ok();

    let mut terminal = Terminal::open(&server, &history);
    terminal.type_and_expect("getAll\t/zoo\t\r", "\n2\r\n");
    terminal.expect("(CONNECTED) 1] ");
    terminal.type_and_expect("addauth digest ann:secret\r", "(CONNECTED) 2] ");
    terminal.type_and_expect("get -w /配\t\r", "值\\u001b]0;title\\u0007\r\n");
    terminal.expect("(CONNECTED) 3] ");
    run(servers, "set /配置 changed").ok();
    terminal.expect("WatchedEvent state:SyncConnected type:NodeDataChanged path:/配置");
    assert!(!terminal.text().contains("\x1b]0;"));
    terminal.type_and_expect("quit\r", "quit");
    assert!(terminal.process.wait().success());
    assert!(!fs::read_to_string(&history).unwrap().contains("secret"));

    let up = "\x1b[A";
    Terminal::open(&server, &history).type_and_expect(&format!("{up}{up}\r"), "\nchanged\r\n");
}

#[test]
fn a_locked_command_has_the_terminal_and_gives_it_back() {
    let server = Setup::new().standalone();
    let script = r#"
        trap : INT
        "$0" lock /l -- sh -c 'trap "echo interrupted" INT; echo ready
            until read line < /dev/tty; do :; done; echo "read $line"; exit 4'
        echo "status $?"
        PS1='inner> ' HISTFILE= "$0" lock /l -- bash --norc -i
        echo back; read line; echo "then $line""#;
    let mut command = Command::new("setsid");
    command.args([
        "--ctty",
        "env",
        "--default-signal",
        "sh",
        "-c",
        script,
        env!("CARGO_BIN_EXE_rkcli"),
    ]);
    command.env("RKCLI_SERVER", server.connect_string()).env_remove("RKCLI_AUTH");
    let mut terminal = Terminal::run(command);
    terminal.expect("ready");
    terminal.type_and_expect("\x03", "interrupted");
    terminal.type_and_expect("one\r", "read one\r\nstatus 4");
    assert_eq!(terminal.text().matches("interrupted").count(), 1);
    terminal.expect("inner> ");
    terminal.type_and_expect("exit\r", "back");
    terminal.type_and_expect("two\r", "then two");
}
