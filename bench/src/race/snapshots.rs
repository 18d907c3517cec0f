//! Times a load only while the server is seen to write a snapshot.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::deployment::Deployment;
use crate::engine::Load;
use crate::report::Round;
use crate::scratch::{Scratch, measure};
use crate::spec::{Spec, Workload};
use crate::target::Target;

/// Buffered writers touch the file in bursts, so it counts as being written for this long after.
const LINGER: Duration = Duration::from_millis(60);
/// Enough writing to bring on a snapshot every few seconds, by count and by size, with most of
/// either server's time to spare.
const WRITES_PER_SECOND: u64 = 10_000;
const WRITE_BYTES: usize = 4096;
/// A round is this many times the usual length, so that it meets some snapshots.
const LENGTHENING: u32 = 4;

/// Leaves `spec.count` nodes on the server.
pub fn fill(spec: &Spec, target: &Target) -> Result<()> {
    let spec = Spec {
        workload: Workload::Fill,
        sessions: 16,
        depth: 32,
        value_bytes: Workload::Fill.default_value_bytes(),
        ..spec.clone()
    };
    let scratch = Scratch::create(&spec, target)?;
    scratch.start(&format!("filling {}", target.name))?.finish()?;
    scratch.verify()
}

pub fn measure_during(label: &str, spec: &Spec, servers: &Deployment) -> Result<Round> {
    let (target, directory) = (servers.target(), servers.data_directory());
    let writes = Spec {
        workload: Workload::Write,
        depth: 64,
        value_bytes: WRITE_BYTES,
        rate: Some(WRITES_PER_SECOND),
        ..spec.clone()
    };
    let (mut newest, mut changed_at) = (None, None);
    let observe = |load: &Load, _| {
        let found = newest_snapshot(&directory);
        if newest.replace(found).is_some_and(|before| found > before) {
            changed_at = Some(Instant::now());
        }
        load.mute(changed_at.is_none_or(|time| time.elapsed() > LINGER));
        Ok(())
    };
    let spec = Spec { duration: spec.duration * LENGTHENING, ..spec.clone() };
    let round = super::beside(writes, &target, || {
        measure(label, &spec, &target, |load| {
            load.mute(true);
            load.finish_with(observe)
        })
    })?;
    ensure!(round.latency_samples > 0, "no snapshot was written in the round; raise --duration");
    Ok(round)
}

/// When a snapshot last changed, and its size then. Both servers keep them one directory down.
fn newest_snapshot(data: &Path) -> Option<(std::time::SystemTime, u64)> {
    let entries = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
    entries(data)
        .flat_map(|directory| entries(&directory.path()))
        .filter(|file| file.file_name().to_string_lossy().contains("snapshot"))
        .filter_map(|file| file.metadata().ok())
        .filter_map(|file| Some((file.modified().ok()?, file.len())))
        .max()
}
