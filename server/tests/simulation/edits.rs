//! An operator who resizes the cluster by editing `server.N` lines, and restarting one server at a
//! time. Rolls are left half done, taken back and contradicted.

use fastrand::Rng;
use ringkeeper_storage::membership::participants;

use crate::faults::Profile;
use crate::world::{Event, MS, World};

pub const SERVERS: usize = 5;

/// The list that is being rolled out, and the one before it.
pub struct Roll {
    list: Vec<usize>,
    former: Vec<usize>,
    /// Of the membership, when it was last looked at.
    version: i64,
}

impl Roll {
    pub fn new(voters: usize) -> Self {
        let list = Vec::from_iter(0..voters);
        Roll { former: list.clone(), list, version: 0 }
    }
}

/// Servers that are all empty, and list only each other, are a new cluster by any rule. So a list
/// has two of those that have had data, or the only one.
fn draw_list(with_data: &[usize], rng: &mut Rng) -> Vec<usize> {
    loop {
        let list = Vec::from_iter((0..SERVERS).filter(|_| rng.u8(..3) != 0));
        let kept = list.iter().filter(|index| with_data.contains(index)).count();
        if list.len() >= 3 && kept >= with_data.len().min(2) {
            return list;
        }
    }
}

impl World {
    pub fn edit_a_file(&mut self) {
        let leader = self.leader().and_then(|index| self.state_of(index));
        let version = leader.map(|state| state.membership().version);
        let (Some(roll), true) = (&mut self.roll, self.is_faulty) else { return };
        let (outside, is_chaos) = (&mut self.outside, self.profile == Profile::Chaos);
        let pause = outside.rng.u64(100 * MS..700 * MS);
        outside.after(pause, Event::Edit);
        if version.is_some_and(|it| ![0, it].contains(&std::mem::replace(&mut roll.version, it))) {
            outside.history.count("lists followed");
        }
        let with_data = self.servers.iter().filter(|it| it.has_had_data).map(|it| it.index);
        let with_data = Vec::from_iter(with_data);
        if with_data.is_empty() {
            return;
        }
        let outdated = roll.list.iter().copied().filter(|&it| self.servers[it].list != roll.list);
        let next = outside.rng.choice(Vec::from_iter(outdated));
        let Some(index) = next.filter(|_| outside.rng.u8(..8) != 0) else {
            std::mem::swap(&mut roll.list, &mut roll.former);
            if outside.rng.u8(..3) != 0 {
                roll.list = draw_list(&with_data, &mut outside.rng);
            }
            return;
        };
        let slip =
            (is_chaos && outside.rng.u8(..8) == 0).then(|| draw_list(&with_data, &mut outside.rng));
        let list = slip.filter(|list| list.contains(&index)).unwrap_or(roll.list.clone());
        tracing::info!("EDIT server {index}: {list:?}");
        outside.history.count("files edited");
        self.servers[index].edit_file(list);
        match is_chaos && outside.rng.bool() {
            true => self.servers[index].kill(false, outside.rng.u64(..300 * MS), outside),
            false => self.servers[index].begin_stop(outside),
        }
    }

    /// Every server gets the list of all, which can be reached from any other.
    pub fn finish_roll(&mut self) {
        for server in self.servers.iter_mut().filter(|_| self.roll.is_some()) {
            server.edit_file((0..SERVERS).collect());
            server.kill(false, 0, &mut self.outside);
        }
    }

    /// Whether the cluster is between two changes, and large enough to lose a member's data.
    pub fn is_at_full_strength(&self) -> bool {
        let leader = self.leader().and_then(|index| self.state_of(index));
        leader.map(|state| state.membership()).is_some_and(|it| {
            let are_all_voting = participants(&it.members).eq(it.voters.iter().copied());
            let have_data = it.voters.iter().all(|id| self.servers[id.0 as usize].is_recovered);
            are_all_voting && have_data && it.outgoing.is_empty() && it.voters.len() >= 3
        })
    }
}
