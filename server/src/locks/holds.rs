//! When each contender asked and was granted, by this member's clock as it applied the log.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use ringkeeper_protocol::contender::{Access, Contender};
use ringkeeper_protocol::path;
use ringkeeper_storage::Tree;
use ringkeeper_storage::changes::{Change, ChangeList};
use ringkeeper_storage::tree::Node;

use super::{Line, Place};
use crate::histogram::Histogram;
use crate::time::Moment;

/// Since when a contender has waited, or has held its lock.
#[derive(Clone, Copy)]
pub struct Stay {
    pub since: Moment,
    /// It was so already when this member loaded its data.
    pub may_be_older: bool,
    is_holding: bool,
    /// A leader is meant to stay, and its rivals to wait, so the figures leave them out.
    is_candidate: bool,
}

/// The locks of the whole cluster, in figures. Times are in milliseconds.
#[derive(Default)]
pub struct LockFigures {
    pub waits: Histogram,
    pub holds: Histogram,
    pub holders: usize,
    pub waiters: usize,
    /// Among the locks for which someone waits.
    pub longest_hold: Duration,
}

/// Follows every lock, whichever recipe its clients use.
#[derive(Default)]
pub struct Holds {
    lines: HashMap<String, Line>,
    stays: HashMap<Arc<str>, Stay>,
    waits: Histogram,
    holds: Histogram,
}

/// The lock of `node`, if that is the first or only node of a contender.
fn contender_of(node: &Node) -> Option<(&str, Contender<'_>)> {
    let (lock, name) = node.owner().and(node.path().rsplit_once('/'))?;
    let contender = Contender::parse(name).or_else(|| Contender::bare(name))?;
    (!contender.is_companion()).then_some((lock, contender))
}

impl Holds {
    /// Forgets what it knew of the locks, and reads them from `tree`.
    pub fn load(&mut self, tree: &Tree, now: Moment) {
        (self.lines, self.stays) = Default::default();
        for node in tree.ephemerals() {
            if let Some((lock, contender)) = contender_of(node) {
                let (line, place) =
                    (self.lines.entry_ref(lock).or_default(), Place::new(node, Some(&contender)));
                line.join(place.clone());
                line.await_turn(place.clone());
                let stay = Stay { may_be_older: true, ..Stay::begin(&contender, now) };
                self.stays.insert(place.path, stay);
            }
        }
        for place in self.lines.values_mut().flat_map(Line::take_due) {
            self.stays.entry(place.path).and_modify(|stay| stay.is_holding = true);
        }
    }

    pub fn follow(&mut self, list: &ChangeList, now: Moment) {
        for change in &list.changes {
            match change {
                Change::Created(node) => self.arrive(node, now),
                Change::Deleted(node) if node.owner().is_some() => self.depart(node, now),
                _ => {}
            }
        }
    }

    fn arrive(&mut self, node: &Node, now: Moment) {
        let Some((lock, contender)) = contender_of(node) else { return };
        let (line, place) =
            (self.lines.entry_ref(lock).or_default(), Place::new(node, Some(&contender)));
        let mut stay = Stay::begin(&contender, now);
        match line.is_blocked(&place) {
            true => line.await_turn(place.clone()),
            false => stay.grant(&mut self.waits, now),
        }
        self.stays.insert(place.path.clone(), stay);
        line.join(place);
    }

    fn depart(&mut self, node: &Node, now: Moment) {
        let Some(stay) = self.stays.remove(node.path()) else { return };
        if stay.is_holding {
            stay.record(&mut self.holds, now);
        }
        let (lock, contender) = contender_of(node).expect("only a contender has a stay");
        let line = self.lines.get_mut(lock).expect("a contender is in its line");
        line.leave(&Place::new(node, Some(&contender)));
        for place in line.take_due() {
            self.stays.entry(place.path).and_modify(|stay| stay.grant(&mut self.waits, now));
        }
        if line.is_empty() {
            self.lines.remove(lock);
        }
    }

    /// `None` unless it holds its lock.
    pub fn of(&self, node: &Node) -> Option<Stay> {
        self.stays.get(node.path()).copied().filter(|stay| stay.is_holding)
    }

    pub fn figures(&self, now: Moment) -> LockFigures {
        let mut figures = LockFigures {
            waits: self.waits.clone(),
            holds: self.holds.clone(),
            ..Default::default()
        };
        for (node, stay) in self.stays.iter().filter(|(_, stay)| !stay.is_candidate) {
            *if stay.is_holding { &mut figures.holders } else { &mut figures.waiters } += 1;
            let line = || self.lines.get(path::parent(node)?);
            if stay.is_holding
                && now - stay.since > figures.longest_hold
                && line().is_some_and(|line| line.awaited_count() != 0)
            {
                figures.longest_hold = now - stay.since;
            }
        }
        figures
    }
}

impl Stay {
    fn begin(contender: &Contender<'_>, now: Moment) -> Stay {
        let is_candidate = contender.access == Access::Leader;
        Stay { since: now, may_be_older: false, is_holding: false, is_candidate }
    }

    fn grant(&mut self, waits: &mut Histogram, now: Moment) {
        self.record(waits, now);
        (self.since, self.may_be_older, self.is_holding) = (now, false, true);
    }

    fn record(&self, times: &mut Histogram, now: Moment) {
        if !self.may_be_older && !self.is_candidate {
            times.record((now - self.since).as_millis() as u64);
        }
    }
}
