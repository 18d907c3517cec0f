//! What an operator does to a data directory by mistake, or to move it.

use std::path::PathBuf;

use ringkeeper::startup::StartError;
use ringkeeper_storage::disk::{BLOCK, Disk, MemoryDisk};
use ringkeeper_storage::files::Files;
use ringkeeper_storage::store;

use crate::server::Server;
use crate::world::{SECOND, Time, World};

impl World {
    /// One member at a time: losing a majority's data is beyond what any cluster survives.
    pub fn may_lose_data(&self) -> bool {
        let mut servers = self.servers.iter();
        match self.roll {
            Some(_) => {
                self.is_at_full_strength() && servers.all(|it| it.is_recovered || !it.has_had_data)
            }
            None => {
                self.voters > 1 && servers.all(|it| it.is_recovered || self.is_left_out(it.index))
            }
        }
    }

    /// Gives a member the disk that it had before it was last wiped.
    pub fn put_back_disk(&mut self, lasting: Time) -> Option<()> {
        self.may_lose_data().then_some(())?;
        let (victim, disk) =
            self.servers.iter_mut().find_map(|one| Some((one.index, one.old_disk.take()?)))?;
        self.put_back(victim, disk, lasting)
    }

    /// Puts back a copy that was taken earlier, or else takes one for next time.
    pub fn put_back_copy(&mut self, victim: usize, lasting: Time) -> Option<()> {
        self.may_lose_data().then_some(())?;
        let older = self.servers.iter_mut().find_map(|one| Some((one.index, one.old_copy.take()?)));
        let Some((victim, copy)) = older else {
            self.servers[victim].old_copy = Some(self.servers[victim].disk.copy());
            return None;
        };
        self.put_back(victim, copy, lasting)
    }

    /// Every member goes on with a copy, so that no leader can admit them.
    pub fn move_cluster(&mut self) -> Option<()> {
        self.may_lose_data().then_some(())?;
        for server in &mut self.servers {
            server.kill(false, self.outside.rng.u64(..SECOND), &mut self.outside);
            (server.disk, server.is_recovered) = (server.disk.copy(), false);
        }
        Some(())
    }

    /// Every member is started once with the same disk not mounted.
    pub fn start_on_wrong_directory(&mut self) -> Option<()> {
        self.servers.iter().all(|server| server.is_recovered).then_some(())?;
        let lacks_log = self.outside.rng.bool();
        for server in &mut self.servers {
            server.kill(false, self.outside.rng.u64(..SECOND), &mut self.outside);
            let files = match lacks_log {
                true => Files { log_dir: "/unmounted".into(), ..server.files() },
                false => Files { snapshot_dir: "/unmounted".into(), ..server.files() },
            };
            let outcome = server.startup(&files, &mut self.outside).open();
            assert!(matches!(outcome, Err(StartError::Store(_))), "it started without a disk");
        }
        Some(())
    }

    /// Stops a member, whose newest segment goes once it has stopped.
    pub fn lose_segment(&mut self, victim: usize) -> Option<()> {
        self.may_lose_data().then_some(())?;
        let server = &mut self.servers[victim];
        server.process.as_ref()?;
        (server.is_about_to_lose_segment, server.is_recovered) = (true, false);
        server.begin_stop(&mut self.outside);
        Some(())
    }

    /// It is most dangerous when the others restart too, and the first two back may elect.
    fn put_back(&mut self, victim: usize, disk: MemoryDisk, lasting: Time) -> Option<()> {
        self.may_lose_data().then_some(())?;
        if self.outside.rng.bool() {
            for server in &mut self.servers {
                server.kill(false, self.outside.rng.u64(..2 * SECOND), &mut self.outside);
            }
        }
        let server = &mut self.servers[victim];
        server.kill(false, lasting / 8, &mut self.outside);
        (server.disk, server.is_recovered) = (disk, false);
        Some(())
    }
}

/// The newest that holds a group, and the spare after it. With no log at all, a member would wait
/// for its disk to be mounted, so the only segment stays.
pub fn delete_newest_segment(server: &Server) {
    let files = server.files();
    let paths: Vec<_> = files.segments().unwrap().into_iter().map(|id| files.segment(id)).collect();
    let is_used = |path: &PathBuf| server.disk.tamper(path, |it| it[BLOCK..][..16] != [0; 16]);
    let newest = paths.iter().rposition(is_used).filter(|&place| place != 0);
    // A disk that is failing may not have taken the marker either.
    if newest.is_some_and(|at| paths[at..].iter().all(|path| server.disk.remove(path).is_ok())) {
        let error = store::read(&files).err().expect("a lost segment is missed");
        assert!(error.is_damage(), "{error}");
    }
}
