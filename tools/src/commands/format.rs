//! How values look, as text and as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use ringkeeper_recipes::zk::{EventType, Stat, WatchedEvent};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::output::{Reply, printable};

impl Reply {
    /// Adds the stat block if `shown`. JSON always has it.
    pub fn stat(self, stat: &Stat, shown: bool) -> Self {
        self.field("stat", stat_json(stat)).lines(shown.then(|| stat_block(stat)))
    }

    pub fn data_field(self, data: &[u8]) -> Self {
        let (key, value) = data_json(data);
        self.field(key, value)
    }
}

/// Data that is not UTF-8 goes under another key, so that no reader takes it for text.
pub fn data_json(data: &[u8]) -> (&'static str, Value) {
    match str::from_utf8(data) {
        Ok(text) => ("data", text.into()),
        Err(_) => ("dataBase64", BASE64_STANDARD.encode(data).into()),
    }
}

pub fn stat_block(stat: &Stat) -> String {
    [
        format!("cZxid = {:#x}", stat.czxid),
        format!("ctime = {}", local_time(stat.ctime)),
        format!("mZxid = {:#x}", stat.mzxid),
        format!("mtime = {}", local_time(stat.mtime)),
        format!("pZxid = {:#x}", stat.pzxid),
        format!("cversion = {}", stat.cversion),
        format!("dataVersion = {}", stat.version),
        format!("aclVersion = {}", stat.aversion),
        format!("ephemeralOwner = {:#x}", stat.ephemeral_owner),
        format!("dataLength = {}", stat.data_length),
        format!("numChildren = {}", stat.num_children),
    ]
    .join("\n")
}

/// Zxids and sessions are strings, because many JSON readers round numbers above 2^53.
pub fn hex(id: i64) -> String {
    format!("{id:#x}")
}

fn stat_json(stat: &Stat) -> Value {
    json!({
        "cZxid": hex(stat.czxid),
        "ctime": stat.ctime,
        "mZxid": hex(stat.mzxid),
        "mtime": stat.mtime,
        "pZxid": hex(stat.pzxid),
        "cversion": stat.cversion,
        "dataVersion": stat.version,
        "aclVersion": stat.aversion,
        "ephemeralOwner": hex(stat.ephemeral_owner),
        "dataLength": stat.data_length,
        "numChildren": stat.num_children,
    })
}

fn local_time(millis: i64) -> String {
    match jiff::Timestamp::from_millisecond(millis) {
        Ok(time) => time
            .to_zoned(jiff::tz::TimeZone::system())
            .strftime("%a %b %d %H:%M:%S %Z %Y")
            .to_string(),
        Err(_) => format!("{millis} ms"),
    }
}

pub fn list(names: &[String]) -> String {
    format!("[{}]", names.join(", "))
}

pub fn hex_dump(data: &[u8]) -> String {
    const RULE: &str =
        "+--------+-------------------------------------------------+----------------+";
    if data.is_empty() {
        return String::new();
    }
    let columns: String = (0..16).map(|column| format!("{column:3x}")).collect();
    let rows = data.chunks(16).enumerate().map(|(row, bytes)| {
        let digits: String = bytes.iter().map(|byte| format!(" {byte:02x}")).collect();
        let text: String = bytes
            .iter()
            .map(|byte| if (b' '..=b'~').contains(byte) { *byte as char } else { '.' })
            .collect();
        format!("|{:08x}|{digits:48} |{text:16}|\n", row * 16)
    });
    format!("{0:9}+{0:-<49}+\n{0:9}|{columns} |\n{RULE}\n{1}{RULE}", "", rows.collect::<String>())
}

fn event_after(heading: &str, event: &WatchedEvent) -> Reply {
    let state = event.session_state.to_string();
    let (kind, path) = match event.event_type {
        EventType::Session => ("None".to_owned(), None),
        kind => (kind.to_string(), Some(event.path.as_str())),
    };
    let zxid = (event.zxid != WatchedEvent::NO_ZXID).then(|| hex(event.zxid));
    Reply::new(json!({ "event": kind, "state": state, "path": path, "zxid": zxid })).line(format!(
        "{heading}WatchedEvent state:{state} type:{kind} path:{}",
        path.unwrap_or("null")
    ))
}

pub fn event_line(event: &WatchedEvent) -> Reply {
    event_after("", event)
}

pub fn watcher_block(event: &WatchedEvent) -> Reply {
    event_after("\nWATCHER::\n\n", event)
}

/// Someone's data, made fit for part of a line.
pub fn excerpt(data: &[u8]) -> String {
    const MAX_CHARACTERS: usize = 60;
    let text = printable(data).replace('\n', "\\n").replace('\t', "\\t");
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

pub fn table<const COLUMNS: usize>(
    heading: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Vec<String> {
    let rows: Vec<_> = std::iter::once(heading.map(str::to_owned)).chain(rows).collect();
    let widths: [_; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width() + 2)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
