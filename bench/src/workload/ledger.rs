//! The generator's own record of a lock, against which the server's grants are checked.

use std::time::Instant;

use crate::failure::{Violation, check, violation};

/// A ticket is the sequence number of a contender's node. It is entered once its create has been
/// answered and struck out before its delete is sent, so its node exists all the while.
#[derive(Default)]
pub struct Ledger {
    /// Sorted, and including the holders'.
    entries: Vec<Entry>,
    last_granted: Option<u64>,
    last_granted_alone: Option<u64>,
    released_at: Option<Instant>,
}

/// One contender.
#[derive(Clone, Copy)]
struct Entry {
    ticket: u64,
    is_shared: bool,
    holds: bool,
}

impl Ledger {
    fn find(&self, ticket: u64) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&ticket, |entry| entry.ticket)
    }

    pub fn enter(&mut self, ticket: u64, is_shared: bool) -> Result<(), Violation> {
        let Err(place) = self.find(ticket) else {
            violation!("mutual exclusion is broken: two sessions have ticket {ticket}");
        };
        if let Some(last) = if is_shared { self.last_granted_alone } else { self.last_granted } {
            check!(ticket > last, "fairness is broken: ticket {last} got the lock before {ticket}");
        }
        self.entries.insert(place, Entry { ticket, is_shared, holds: false });
        Ok(())
    }

    /// Returns when the previous holder let go, if it did so on purpose.
    pub fn grant(&mut self, ticket: u64) -> Result<Option<Instant>, Violation> {
        let place = self.find(ticket).expect("it has been entered");
        let is_shared = self.entries[place].is_shared;
        // No holder that conflicts can be behind it, since that one's own grant was checked.
        match self.entries[..place].iter().find(|ahead| !(is_shared && ahead.is_shared)) {
            Some(Entry { ticket: holder, holds: true, .. }) => {
                violation!(
                    "mutual exclusion is broken: ticket {ticket} got the lock while {holder} held it"
                )
            }
            Some(first) => violation!(
                "fairness is broken: ticket {ticket} got the lock before {}",
                first.ticket
            ),
            None => self.entries[place].holds = true,
        }
        self.last_granted = self.last_granted.max(Some(ticket));
        self.last_granted_alone = self.last_granted_alone.max((!is_shared).then_some(ticket));
        Ok(self.released_at.take())
    }

    pub fn release(&mut self, ticket: u64, now: Instant) {
        self.strike_out(ticket);
        self.released_at = Some(now);
    }

    pub fn strike_out(&mut self, ticket: u64) {
        self.entries.retain(|entry| entry.ticket != ticket);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `+n` (enter), `~n` (enter to share), `!n` (grant) and `-n` (release), and returns the first complaint.
    fn run(script: &str) -> Result<(), String> {
        let mut ledger = Ledger::default();
        for step in script.split(' ') {
            let ticket = step[1..].parse().unwrap();
            match &step[..1] {
                sign @ ("+" | "~") => ledger.enter(ticket, sign == "~").map_err(|it| it.0)?,
                "!" => drop(ledger.grant(ticket).map_err(|it| it.0)?),
                _ => ledger.release(ticket, Instant::now()),
            }
        }
        Ok(())
    }

    #[test]
    fn grants_in_ticket_order_pass_whatever_order_the_creates_are_answered_in() {
        assert_eq!(run("+2 +1 !1 +3 -1 !2 -2 +4 -3 !4"), Ok(()));
        assert_eq!(run("~2 !2 ~1 +3 !1 ~4 -2 -1 !3 -3 !4"), Ok(()));
    }

    #[test]
    fn each_kind_of_violation_is_named() {
        for (script, kind) in [
            ("+1 +2 !1 !2", "mutual exclusion"),
            ("~1 +2 !1 !2", "mutual exclusion"),
            ("+1 ~2 !1 !2", "mutual exclusion"),
            ("~1 +2 ~3 !1 !3", "fairness"),
            ("~2 !2 +1", "fairness"),
            ("+1 +1", "mutual exclusion"),
            ("+1 +2 !2", "fairness"),
            ("+2 !2 -2 +1", "fairness"),
            ("+1 !1 -1 +1", "fairness"),
        ] {
            assert!(run(script).unwrap_err().starts_with(kind), "{script}");
        }
    }
}
