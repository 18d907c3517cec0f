//! What an operator does to a data directory by mistake, or to move it.

use ringkeeper_storage::disk::MemoryDisk;

use crate::world::{SECOND, Time, World};

impl World {
    /// One member at a time: losing a majority's data is beyond what any cluster survives.
    pub fn may_lose_data(&self) -> bool {
        let has_data = |index: usize| self.servers[index].is_recovered || self.is_left_out(index);
        self.voters > 1 && (0..self.servers.len()).all(has_data)
    }

    /// Gives a member the disk that it had before it was last wiped.
    pub fn put_back_disk(&mut self, lasting: Time) -> Option<()> {
        self.may_lose_data().then_some(())?;
        let (victim, disk) =
            self.servers.iter_mut().find_map(|one| Some((one.index, one.old_disk.take()?)))?;
        self.put_back(victim, disk, lasting)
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
