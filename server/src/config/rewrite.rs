//! Writing the membership to a dynamic file, and pointing `zoo.cfg` at it, as ZooKeeper does.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use java_properties::{LineContent, PropertiesIter, PropertiesWriter};
use ringkeeper_storage::membership::{Member, MemberId};

use super::ensemble::lists_members;
use super::properties::without_prefix;

/// One version of the membership, to be written beside `config_file`.
pub struct Rewrite {
    pub config_file: PathBuf,
    pub me: MemberId,
    pub version: i64,
    pub members: Vec<Member>,
}

impl Rewrite {
    /// Returns the lines if they were written. The log has them too, so a failure stops nothing.
    pub fn perform(self) -> Option<Vec<Member>> {
        let warn = |error: &_| {
            tracing::warn!(
                "cannot record the members beside {}: {error}. The cluster goes on, but tools that \
                 read the dynamic file see an old one; let this user write that directory",
                self.config_file.display()
            )
        };
        self.write().inspect_err(warn).ok().map(|()| self.members)
    }

    fn write(&self) -> io::Result<()> {
        let main = self.config_file.canonicalize()?;
        let dynamic = main.with_added_extension(format!("dynamic.{:x}", self.version));
        let lines: String = self.members.iter().map(|member| format!("{member}\n")).collect();
        let old = fs::read(&main)?;
        let new = self.edit(&old, &dynamic)?;
        let backup = main.with_added_extension("bak");
        if !backup.exists() {
            replace(&backup, &old, &main)?;
        }
        replace(&dynamic, lines.as_bytes(), &main)?;
        replace(&main, &new, &main)
    }

    /// Keeps every other line as it is, comments too. Scripts look for the new one at the end.
    fn edit(&self, old: &[u8], dynamic: &Path) -> io::Result<Vec<u8>> {
        if old.contains(&0)
            || old.split(|&byte| byte == b'\r').skip(1).any(|it| !it.starts_with(b"\n"))
        {
            return Err(io::Error::other("only a file of 8-bit text with LF or CRLF is edited"));
        }
        let own = self.members.iter().find(|member| member.id == self.me);
        let port = own.and_then(|member| member.client.as_ref()).map(|it| it.port.to_string());
        let is_outdated = |key: &str, value: &str| {
            let is_other_port = port.as_ref().is_some_and(|port| port != value.trim());
            lists_members(key) || (key.eq_ignore_ascii_case("clientPort") && is_other_port)
        };
        // Where each line begins, which may be continued, and whether it stays.
        let mut starts = vec![(0, true)];
        for line in PropertiesIter::new(old) {
            let line = line.map_err(io::Error::other)?;
            let goes = matches!(line.content(), LineContent::KVPair(key, value) if is_outdated(without_prefix(key), value));
            starts.push((line.line_number(), !goes));
        }
        let stays = |number| starts[starts.partition_point(|(start, _)| *start <= number) - 1].1;
        let lines = old.split_inclusive(|&byte| byte == b'\n').zip(1..);
        let mut new = Vec::from_iter(
            lines.filter(|(_, number)| stays(*number)).flat_map(|(it, _)| it).copied(),
        );
        new.extend(new.last().filter(|&&last| last != b'\n').map(|_| b'\n'));
        let mut writer = PropertiesWriter::new(&mut new);
        writer.write("dynamicConfigFile", &dynamic.to_string_lossy()).map_err(io::Error::other)?;
        writer.finish().map_err(io::Error::other)?;
        Ok(new)
    }
}

/// All at once, and as private as `model`, which may hold passwords.
fn replace(path: &Path, bytes: &[u8], model: &Path) -> io::Result<()> {
    let dir = path.parent().expect("a file lies in a directory");
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(model.metadata()?.permissions())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(dir)?.sync_all()
}
