//! Behaviour as text. Each file in `scripts/` runs against a fresh server.
//!
//! | Line | Meaning |
//! |---|---|
//! | `config key=value` | A `zoo.cfg` key for this script |
//! | `a create /x -> /x` | Session `a`, opened on first use, makes a request and gets this answer |
//! | `a exists /x ~> NoNode` | The request is repeated until it gets this answer |
//! | `restart` | `kill -9`, start again, and resume every live session |
//!
//! `request.rs` lists the requests. An answer is an error's name, `closed`, the reply's content, or
//! `ok` if it has none. Fields of its `Stat` and the header's `zxid` are compared only if the script
//! names them, as in `version=1`. A `;` separates the parts of a multi or a list of events.
//!
//! | Besides requests | Meaning |
//! |---|---|
//! | `events` | The events since last asked, after a round trip. `-u` sorts them |
//! | `heard` | The same with no round trip: those that came before the last reply |
//! | `resume` | Move the session to a new connection: `ok` or `expired` |

mod answer;
mod request;

use std::collections::BTreeMap;
use std::io::ErrorKind;

use ringkeeper_harness::{Client, PATIENCE, Server, Setup, poll};

use answer::{Names, Part};

macro_rules! scripts {
    ($($name:ident),* $(,)?) => {
        $(fn $name(setup: Setup) {
            check(setup, include_str!(concat!("../scripts/", stringify!($name), ".txt")));
        })*
        with_one_and_four_shards![$($name),*];
    };
}

scripts![
    acl_permissions,
    acl_schemes,
    acl_skipped,
    containers,
    encodings,
    ephemerals,
    granted,
    multi,
    nodes,
    paths,
    quotas,
    quotas_unenforced,
    restart,
    set_watches,
    stats,
    ttl,
    watches,
    watches_persistent,
    watches_with_acls,
];

fn check(mut setup: Setup, script: &str) {
    for setting in script.lines().filter_map(|line| line.strip_prefix("config ")) {
        let (key, value) = setting.split_once('=').expect("config key=value");
        setup = setup.set(key, value);
    }
    let mut stage =
        Stage { server: setup.standalone(), clients: BTreeMap::new(), names: Names::new() };
    let mut failures = String::new();
    for (number, line) in (1..).zip(script.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') || line.starts_with("config ") {
            continue;
        }
        if line == "restart" {
            stage.restart();
        } else if let Some(actual) = stage.mismatch(line) {
            failures += &format!("line {number}: {line}\n    got: {actual}\n");
        }
    }
    assert!(failures.is_empty(), "\n{failures}");
}

struct Stage {
    server: Server,
    clients: BTreeMap<String, Client>,
    names: Names,
}

impl Stage {
    /// Plays a line, and returns the answer unless it is the expected one.
    fn mismatch(&mut self, line: &str) -> Option<String> {
        let arrow = if line.contains(" ~> ") { " ~> " } else { " -> " };
        let (command, expected) = line.split_once(arrow).expect("a line has an arrow");
        let (session, command) = command.trim().split_once(' ').expect("a session and a request");
        let mut actual = String::new();
        let mut matches = || {
            actual = answer::render(&self.play(session, command.trim()), expected);
            (actual == expected).then_some(())
        };
        let matched = if arrow == " ~> " { poll(PATIENCE, matches) } else { matches() };
        matched.is_none().then_some(actual)
    }

    fn play(&mut self, session: &str, command: &str) -> Vec<Part> {
        let client = self.clients.entry(session.to_owned()).or_insert_with(|| self.server.client());
        self.names.insert(client.id(), session.to_owned());
        match command {
            "resume" => {
                *client = client.resume(self.server.address()).expect("an answer to a handshake");
                vec![Part::text(if client.is_expired() { "expired" } else { "ok" })]
            }
            "events" | "events -u" | "heard" => {
                if command != "heard" {
                    request::send(client, "getEphemerals /").expect("an open connection");
                    client.receive().expect("a reply");
                }
                if command == "events -u" {
                    client.events.sort_by_key(|event| (event.path.clone(), event.kind.code()));
                }
                answer::of_events(&std::mem::take(&mut client.events))
            }
            _ => match request::send(client, command).and_then(|()| client.receive()) {
                Ok(reply) => answer::of_reply(&reply, &self.names),
                Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("{command} hangs"),
                Err(_) => vec![Part::text("closed")],
            },
        }
    }

    fn restart(&mut self) {
        self.server.restart();
        for client in self.clients.values_mut().filter(|client| !client.is_expired()) {
            *client = client.resume(self.server.address()).expect("an answer to a handshake");
        }
    }
}
