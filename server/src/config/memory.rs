//! The limit on the server's memory, and how it is shared out.

use std::fs;
use std::path::Path;

use super::{Parsed, Properties};

/// Version 1 of cgroups writes no limit as a number beyond this.
const MAX_BYTES: usize = 1 << 50;
const TIGHT_BYTES: usize = 1 << 30;

/// How much memory the process may take, if there is a limit.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub limit: Option<usize>,
}

impl Memory {
    pub(super) fn read(given: &mut Properties) -> Parsed<Memory> {
        let limit = match given.number("memoryLimitInMb", 0..=MAX_BYTES >> 20)? {
            None => of_cgroup(Path::new("/proc/self/cgroup"), Path::new("/sys/fs/cgroup")),
            Some(mib) => Some(mib << 20).filter(|&bytes| bytes != 0),
        };
        Ok(Memory { limit })
    }

    /// The tree gets half. The rest is for buffers, and for the old versions that a snapshot keeps.
    pub fn tree_allowance(self) -> Option<usize> {
        self.limit.map(|limit| limit / 2)
    }

    /// Whether the tens of MiB that huge pages waste could make a start need more than running did.
    pub fn is_tight(self) -> bool {
        self.limit.is_some_and(|limit| limit < TIGHT_BYTES)
    }

    /// For a buffer: `usual` bytes, or one of `parts` of the limit if that is less.
    pub fn share(self, usual: usize, parts: usize) -> usize {
        self.limit.map_or(usual, |limit| usual.min(limit / parts))
    }
}

/// The lowest limit of the process's cgroup and those above it. In a container, only the top one
/// of those may be mounted.
fn of_cgroup(membership: &Path, mounts: &Path) -> Option<usize> {
    let lowest = |line: &str| {
        let (controllers, own) = line.split_once(':')?.1.split_once(':')?;
        let (top, file) = match controllers {
            "" => (mounts.to_owned(), "memory.max"),
            "memory" => (mounts.join(controllers), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read =
            |group: &Path| fs::read_to_string(top.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(own.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    fs::read_to_string(membership)
        .ok()?
        .lines()
        .filter_map(lowest)
        .min()
        .filter(|&it| it < MAX_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts_in_either_version_of_cgroups() {
        for (membership, files, expected) in [
            ("0::/a/b", vec![("a/b/memory.max", "max"), ("a/memory.max", "4096\n")], Some(4096)),
            ("0::/", vec![("memory.max", "max\n")], None),
            (
                "3:cpu:/\n4:memory:/unmounted",
                vec![("memory/memory.limit_in_bytes", "512")],
                Some(512),
            ),
            ("4:memory:/", vec![("memory/memory.limit_in_bytes", "9223372036854771712")], None),
        ] {
            let dir = tempfile::tempdir().unwrap();
            for (name, text) in files.into_iter().chain([("own", membership)]) {
                fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
                fs::write(dir.path().join(name), text).unwrap();
            }
            assert_eq!(of_cgroup(&dir.path().join("own"), dir.path()), expected, "{membership}");
        }
    }
}
