//! Appending to the audit log's file.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crossbeam_channel::{Sender, bounded};

use super::clock::wall_ms;
use super::hub::{Control, Event, Hub, LEADER_CORE};
use crate::config::Config;
use crate::sequencer::{Done, trail};
use crate::startup::StartError;

/// The file is opened each time, so that rotating it needs no signal.
fn append(path: &Path, lines: &str) -> Result<(), String> {
    let file = OpenOptions::new().append(true).create(true).mode(0o640).open(path);
    file.and_then(|mut file| file.write_all(lines.as_bytes())).map_err(|error| {
        let remedy = "make room, or change log.dir or auditlog.file";
        format!("cannot write the audit log {}: {error}; {remedy}", path.display())
    })
}

pub fn record_server(config: &Config, operation: &str, result: &str) -> Result<(), StartError> {
    let Some(path) = &config.audit_log else { return Ok(()) };
    append(path, &trail::server_line(operation, result, wall_ms())).map_err(StartError::Failed)
}

/// A failure stops the server, which must not go on changing things unrecorded.
pub fn spawn(path: PathBuf, hub: Arc<Hub>) -> io::Result<Sender<String>> {
    let (sender, batches) = bounded::<String>(1);
    std::thread::Builder::new().name("audit".into()).spawn(move || {
        for lines in batches {
            match append(&path, &lines) {
                Ok(()) => hub.mailboxes[LEADER_CORE].send(Control::Done(Done::Audited)),
                Err(why) => hub.notify(Event::Failed(why)),
            }
        }
    })?;
    Ok(sender)
}
