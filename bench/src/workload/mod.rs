//! What each workload's sessions do, and the nodes they need.
//!
//! Under the run's root, session `n` owns the node `n`, and `shared` is everyone's.

mod churn;
mod data;
mod fanout;
mod fill;
mod ledger;
mod list;
mod lock;
mod modelled;
mod redis;
mod watches;

use std::fmt::Write;
use std::sync::Arc;

use anyhow::Result;

pub use self::redis::redis_locks;
use crate::client::{Admin, Script, Session};
use crate::engine::{Driver, Drivers};
use crate::failure::check;
use crate::spec::{Spec, Workload};
use crate::target::Target;

fn own_path(root: &str, session: usize) -> String {
    format!("{root}/{session}")
}

fn shared_path(root: &str) -> String {
    format!("{root}/shared")
}

/// Bytes that differ between sessions, so that a reply meant for another is noticed, and that do
/// not compress.
fn bytes(length: usize, session: usize) -> Vec<u8> {
    let step = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(session as u64 + 1), step).skip(1);
    states.map(|state| (state >> 56) as u8).take(length).collect()
}

fn value(spec: &Spec, session: usize) -> Vec<u8> {
    bytes(spec.value_bytes, session)
}

/// Spells the paths of a parent's numbered children, whose names have 15 bytes, in one buffer.
struct ChildPaths {
    path: String,
    stem: usize,
}

impl ChildPaths {
    fn new(parent: &str) -> ChildPaths {
        let path = format!("{parent}/n");
        ChildPaths { stem: path.len(), path }
    }

    fn get(&mut self, number: usize) -> &str {
        self.path.truncate(self.stem);
        write!(self.path, "{number:014}").expect("a string takes any text");
        &self.path
    }
}

/// The number that a name's last ten digits spell.
fn number_in(name: &[u8]) -> Option<u64> {
    let digits: &[u8; 10] = name.last_chunk()?;
    digits
        .iter()
        .try_fold(0, |sum, &digit| Some(sum * 10 + u64::from((digit as char).to_digit(10)?)))
}

/// The nodes that must exist before the sessions start, parents first.
pub fn first_nodes<'a>(
    spec: &'a Spec,
    root: &'a str,
) -> Box<dyn Iterator<Item = (String, Vec<u8>)> + 'a> {
    use Workload::*;
    let sessions = 0..spec.sessions;
    let shared = |data| std::iter::once((shared_path(root), data));
    match spec.workload {
        Read | Write | Mixed | Failover => Box::new(
            sessions.map(|number| (own_path(root, number), data::first_value(spec, number))),
        ),
        Lock | Quicklock | Fill | Watches | Close => {
            Box::new(sessions.map(|number| (own_path(root, number), Vec::new())))
        }
        Handoff | Grant => Box::new(shared(Vec::new())),
        Fanout => Box::new(shared(value(spec, 0))),
        List => {
            let mut paths = ChildPaths::new(&shared_path(root));
            let children =
                (0..spec.count).map(move |number| (paths.get(number).to_owned(), Vec::new()));
            Box::new(shared(Vec::new()).chain(children))
        }
        Churn | File => Box::new(spec.model.iter().flat_map(|it| modelled::first_nodes(it, root))),
    }
}

/// The sessions of one generator.
pub fn sessions(spec: &Spec, target: &Target, root: &str, generator: usize) -> Drivers {
    use Workload::*;
    let own = |number| own_path(root, number);
    let shared = shared_path(root);
    let (ledger, round) = (Arc::default(), Arc::default());
    let (target, world) =
        (Arc::new(target.clone()), spec.model.as_ref().map(|it| modelled::World::new(it, root)));
    let session = |number| {
        let seat = Seat { number, spec, target: target.clone() };
        match spec.workload {
            Read | Write | Mixed | Failover => seat.run(data::Data::new(spec, number, own(number))),
            Lock | Quicklock => {
                seat.run(lock::Lock::new(spec, number, own(number), Arc::default()))
            }
            Handoff | Grant => {
                seat.run(lock::Lock::new(spec, number, shared.clone(), Arc::clone(&ledger)))
            }
            Fanout if number == 0 => {
                seat.run(fanout::Writer::new(spec, &shared, Arc::clone(&round)))
            }
            Fanout => seat.run(fanout::Watcher::new(spec, &shared, Arc::clone(&round))),
            Fill | Close => seat.run(fill::Fill::new(spec, number, &own(number))),
            Watches => seat.run(watches::Watches::new(spec, number, &own(number))),
            List => seat.run(list::List::new(spec, &shared)),
            Churn => seat.run(churn::Churn::default()),
            File => seat.run(modelled::Modelled::new(
                spec,
                number,
                world.clone().expect("a file gives a model"),
            )),
        }
    };
    spec.sessions_of(generator).map(|number| (number, session(number))).collect()
}

/// All that a session needs but its script.
struct Seat<'a> {
    number: usize,
    spec: &'a Spec,
    target: Arc<Target>,
}

impl Seat<'_> {
    fn run(self, script: impl Script + 'static) -> Box<dyn Driver> {
        Box::new(Session::new(script, self.number, self.target, self.spec.session_timeout))
    }
}

/// Checks that a finite workload has left each parent the children it should.
pub fn verify(spec: &Spec, root: &str, admin: &mut Admin) -> Result<()> {
    for number in 0..spec.sessions {
        let path = own_path(root, number);
        let expected = if spec.workload == Workload::Close { 0 } else { spec.share(number) };
        let found = admin.stat(&path)?.num_children;
        check!(found as usize == expected, "{path} has {found} children instead of {expected}");
    }
    Ok(())
}
