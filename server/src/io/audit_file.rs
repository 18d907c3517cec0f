//! Appending to the audit log's file.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use super::clock::wall_ms;
use crate::config::Config;
use crate::sequencer::audit_log;
use crate::startup::StartError;

/// The audit log, wherever its path leads at the time.
pub(super) struct AuditFile {
    path: PathBuf,
    /// The file last written. While it is open, no other can take its inode number.
    last: Option<File>,
}

impl AuditFile {
    pub fn at(path: PathBuf) -> Self {
        AuditFile { path, last: None }
    }

    /// Returns once the lines would survive a power cut.
    pub fn append(&mut self, lines: &str) -> Result<(), StartError> {
        self.try_append(lines).map_err(|error| {
            let remedy = "make room, or change log.dir or auditlog.file";
            let path = self.path.display();
            StartError::Failed(format!("cannot write the audit log {path}: {error}; {remedy}"))
        })
    }

    /// The file is opened each time, so that rotating it needs no signal.
    fn try_append(&mut self, lines: &str) -> io::Result<()> {
        let mut file = OpenOptions::new().append(true).create(true).mode(0o640).open(&self.path)?;
        let found = file.metadata()?;
        if !found.is_file() {
            // A pipe or a terminal has nothing to flush.
            return file.write_all(lines.as_bytes());
        }
        let last = self.last.as_ref().map(File::metadata).transpose()?;
        if last.is_none_or(|last| (last.dev(), last.ino()) != (found.dev(), found.ino())) {
            self.adopt(&mut file)?;
        }
        file.write_all(lines.as_bytes())?;
        self.last.insert(file).sync_data()
    }

    /// Makes the file's name durable, and ends a line that a crash has cut short.
    fn adopt(&self, file: &mut File) -> io::Result<()> {
        // The path may be a link. If it has been rotated again already, the directory is the same.
        let path = self.path.canonicalize().or_else(|_| std::path::absolute(&self.path))?;
        path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())?;
        let Some(end) = file.metadata()?.len().checked_sub(1) else { return Ok(()) };
        let mut last_byte = [0];
        // An audit log may be writable only, and a blank line harms nothing.
        let _stays_zero = File::open(path).and_then(|it| it.read_exact_at(&mut last_byte, end));
        if last_byte == *b"\n" { Ok(()) } else { file.write_all(b"\n") }
    }
}

pub fn record_server(config: &Config, operation: &str, result: &str) -> Result<(), StartError> {
    let Some(path) = &config.audit_log else { return Ok(()) };
    AuditFile::at(path.clone()).append(&audit_log::server_line(operation, result, wall_ms()))
}
