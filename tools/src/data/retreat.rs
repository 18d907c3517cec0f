//! Undoing a member's takeover of ZooKeeper's directories.

use std::fs;
use std::sync::Arc;

use ringkeeper_storage::disk::{Disk, OsDisk};
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::files::{Files, SUBDIRECTORY};
use ringkeeper_storage::store;
use ringkeeper_storage::zookeeper::{self, StopFile};
use serde_json::json;

use super::places::Stopped;
use crate::commands::arguments::Arguments;
use crate::failure::{Failure, Outcome};
use crate::output::Reply;

pub fn main(arguments: &Arguments) -> Outcome<Reply> {
    let dirs = super::source_dirs(arguments);
    let [snapshot_dir, log_dir] = dirs.map(|dir| dir.join(SUBDIRECTORY));
    let (files, old_logs) = (
        Files { disk: Arc::new(OsDisk), snapshot_dir, log_dir },
        dirs[1].join(zookeeper::SUBDIRECTORY),
    );
    let stop_file = StopFile { files: &files, log_dir: &old_logs };
    if stop_file.read()?.is_none() {
        return Err(Failure::new(format!(
            "There is no {}, so nothing here keeps ZooKeeper from starting; name dataDir, and dataLogDir with --log-dir",
            stop_file.path().display()
        )));
    }
    let _stopped = files.snapshot_dir.exists().then(|| Stopped::hold(files.clone())).transpose()?;
    // Only a member that never joined a cluster is sure that none has served with its help.
    let is_unjoined = || {
        Ok::<_, Failure>(store::read(&files)?.is_some_and(|it| {
            it.summary.enrolment.founding.is_none() && it.roster.ballots.accepted.is_none()
        }))
    };
    if !arguments.has("discard-changes") && !is_unjoined()? {
        return Err(Failure::new(
            "The cluster may have served since the takeover, and ZooKeeper's files lack all of that: it \
             would hand out the same locks again. Keep the changes with rkcli export-zookeeper, or stop \
             every member and every client, and pass --discard-changes",
        ));
    }
    // These go first, or Ringkeeper could start again beside a ZooKeeper that has gone on.
    let (suffix, mut moved) =
        (format!("returned-{}", jiff::Timestamp::now().as_second()), Vec::new());
    for (parent, dir) in
        dirs.into_iter().zip([&files.snapshot_dir, &files.log_dir]).filter(|(_, it)| it.exists())
    {
        let aside = dir.with_extension(&suffix);
        fs::rename(dir, &aside).doing("rename", dir)?;
        OsDisk.sync_dir(parent).doing("flush", parent)?;
        moved.push(aside.display().to_string());
    }
    stop_file.remove()?;
    let reply = Reply::new(json!({ "keptIn": moved })).line("ZooKeeper can start here again");
    Ok(reply.lines(moved.iter().map(|dir| format!("Ringkeeper's files are kept in {dir}"))))
}
